/* Migrates a SQLite ledger to PostgreSQL: commits the copy as retired, retires the source, and only
 * then activates the copy. */
#include <sendonce/ledger/migrate.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/progress.h>

#include "../batch.h"
#include "../db/driver.h"
#include "../store.h"
#include "copy.h"

struct migration_context {
    struct migration_request *request;
    struct ledger_reader *source;
    struct ledger_reader *target;
    struct copier copier;
};

static bool report_progress(struct copier *, int64_t done, int64_t total)
{
    progress_show("Copying rows", done, total);
    return true;
}

static bool is_unfinished_copy(const struct migration_context *context)
{
    return context->target->metadata.mode == LEDGER_MODE_RETIRED &&
           digest_equal(&context->target->secret, &context->source->secret);
}

static bool copy_ledger(struct migration_context *context, struct error *error)
{
    struct db *target = context->target->db;
    reader_begin(context->source);
    db_begin(target, true);
    reader_load_metadata(context->target);
    if (!is_unfinished_copy(context) && (context->target->metadata.operation ||
                                         db_query_number(target, "SELECT count(*) FROM relays")))
        db_fail(target, "it already has mail or a running relay. Use a new, empty database");

    context->copier = (struct copier){context->source->db, target, .progress = report_progress};
    copier_copy_tables(&context->copier);
    if (!reader_end(context->source, error))
        db_fail(target, "%s", error->text);
    copier_copy_files(&context->copier, context->source);
    db_write(target, "UPDATE head SET standing = 'retired'");
    return db_end(target, error) ||
           error_set(error, "nothing was moved to PostgreSQL: %s", error->text);
}

static void retire_source(struct batch *batch, void *)
{
    db_write(batch_get_db(batch), "UPDATE head SET standing = 'retired'");
}

static bool copy_and_retire(struct migration_context *context, const struct ledger_options *source,
                            struct error *error)
{
    /* Opening the ledger locks out relays, and recovers a crashed relay's attempts. */
    struct ledger *ledger = nullptr;
    bool migrated = ledger_open(&ledger, source, error) == LEDGER_OPENED &&
                    copy_ledger(context, error) &&
                    ledger_call(ledger, retire_source, nullptr, error);
    ledger_close(&ledger);
    return migrated;
}

static bool activate_target(struct migration_context *context, struct error *error)
{
    struct db *target = context->target->db;
    db_begin(target, true);
    db_write(target, "UPDATE head SET standing = 'live'");
    context->target->secret = context->source->secret;
    reader_load_metadata(context->target);
    context->request->operations = db_query_number(target, "SELECT sum(operations) FROM counts");
    context->request->events = context->target->metadata.seq;
    return db_end(target, error) ||
           error_set(error, "the move is not finished; run it again: %s", error->text);
}

static bool run_migration(struct migration_context *context, const struct ledger_options *source,
                          struct error *error)
{
    if (!context->source->metadata.seq)
        return error_set(error, "there is no ledger to move in %s", source->data_dir);
    struct ledger_options target = context->request->target;
    target.accepts_any_ledger = true;
    context->target = reader_open_writable(&target, error);
    if (!context->target)
        return false;
    if (context->source->metadata.mode != LEDGER_MODE_RETIRED)
        return copy_and_retire(context, source, error) && activate_target(context, error);
    if (is_unfinished_copy(context))
        return activate_target(context, error);
    return error_set(error, "the ledger in %s has already been moved", source->data_dir);
}

/* Both sides of the copy must have the current format. */
static bool upgrade_source(const struct ledger_options *source, struct error *error)
{
    if (!ledger_has_older_format(source))
        return true;
    struct ledger *ledger = nullptr;
    bool opened = ledger_open(&ledger, source, error) == LEDGER_OPENED;
    ledger_close(&ledger);
    return opened;
}

bool ledger_migrate(struct migration_request *request, struct error *error)
{
    struct ledger_options source = request->target;
    source.url = nullptr;
    if (!upgrade_source(&source, error))
        return false;
    struct migration_context context = {.request = request, .source = reader_open(&source, error)};
    bool migrated = context.source && run_migration(&context, &source, error);

    reader_close(&context.source);
    reader_close(&context.target);
    copier_free(&context.copier);
    return migrated;
}
