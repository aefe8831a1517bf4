/* One transaction of the writer thread, and the totals that are written once at its end. */
#include "ledger_state.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/log.h>
#include <sendonce/base/memory.h>

#include "db/newest_version.h"
#include "operation/body_files.h"
#include "rules/table.h"
#include "store.h"
#include "submit/history.h"

struct ledger_reader *batch_get_reader(struct batch *batch)
{
    return batch->reader;
}

struct db *batch_get_db(struct batch *batch)
{
    return batch->reader->db;
}

int64_t batch_get_time(const struct batch *batch)
{
    return batch->reader->metadata.clock;
}

static struct client_activity *get_activity(struct batch *batch, const char *client)
{
    size_t index = 0;
    while (index < batch->activities.count &&
           strcmp(batch->activities.items[index].client, client) != 0)
        index++;
    if (index == batch->activities.count)
        array_push(&batch->activities, {.client = string_copy(client)});
    return &batch->activities.items[index];
}

void batch_adjust_count(struct batch *batch, const char *client, struct state state, int64_t change)
{
    enum status status = state.status == STATUS_SENDING ? STATUS_QUEUED : state.status;
    get_activity(batch, client)->state_changes[status][state.reason] += change;
}

void batch_increment_counter(struct batch *batch, const char *client, enum counter kind)
{
    get_activity(batch, client)->counters.values[kind]++;
}

void batch_remove_file(struct batch *batch, const char *file)
{
    if (batch_get_db(batch)->shared)
        db_write(batch_get_db(batch), "DELETE FROM body_parts WHERE file = ?1", DB_TEXT(file));
    else if (is_valid_body_file_name(file))
        buffer_append(&batch->pending_unlinks, file, strlen(file) + 1);
}

void batch_reset(struct batch *batch)
{
    batch->started_ms = clock_monotonic_ms();
    batch->metadata_before = batch->reader->metadata;
    batch->failed_at_begin = false;
    batch->suspect = (struct queue_suspect){};
    batch->reader->unreadable_operation = 0;
}

void batch_begin(struct batch *batch)
{
    struct ledger_reader *reader = batch->reader;
    batch_reset(batch);
    db_begin(reader->db, true);
    if (reader->db->shared) {
        relay_query_leases(batch);
        reader_load_metadata(reader);
    }
    batch_load_state(batch);
}

void batch_load_state(struct batch *batch)
{
    struct ledger *ledger = batch->ledger;
    struct ledger_reader *reader = batch->reader;
    batch_set_time(batch);

    if (ledger->generation != reader->metadata.generation) {
        db_require_exclusive(reader->db);
        ledger->generation = reader->metadata.generation;
        reader_load_clock_gaps(reader);
        conditions_load(batch);
        ignore_lists_load(batch);
        rules_load(batch);
    }
    if (!batch->skips_lease)
        relay_begin_batch(batch);
}

/* clang-format off */
#define COUNT_CHANGE "operations = counts.operations + ?4"
static const char add_to_count[] =
    "INSERT INTO counts (status, reason, client, operations) VALUES (?1, ?2, ?3, ?4)"
    " ON CONFLICT (status, reason, client) DO UPDATE SET " COUNT_CHANGE;
static const char add_to_shared_count[] = UPSERT_NEWEST_VERSION(
    "counts", "status = ?1 AND reason = ?2 AND client = ?3", COUNT_CHANGE, "?1, ?2, ?3, ?4");

#define ACTIVITY_VALUES "?2, ?3, ?4, ?5, ?6, ?7, ?8"
#define ACTIVITY_CHANGES                                                                           \
    "sent = activity.sent + ?3, suppressed = activity.suppressed + ?4,"                            \
    " held = activity.held + ?5, failed = activity.failed + ?6,"                                   \
    " lookalikes = activity.lookalikes + ?7, conflicts = activity.conflicts + ?8"
static const char add_to_activity[] =
    "INSERT INTO activity VALUES (?1, " ACTIVITY_VALUES "), (" TOTALS_MINUTE ", " ACTIVITY_VALUES ")"
    " ON CONFLICT (minute, client) DO UPDATE SET " ACTIVITY_CHANGES;
static const char add_to_shared_activity[] = UPSERT_NEWEST_VERSION(
    "activity", "minute = ?1 AND client = ?2", ACTIVITY_CHANGES, "?1, " ACTIVITY_VALUES);
static const char add_to_shared_totals[] = UPSERT_NEWEST_VERSION(
    "activity", "minute = " TOTALS_MINUTE " AND client = ?2", ACTIVITY_CHANGES,
    TOTALS_MINUTE ", " ACTIVITY_VALUES);

static const char update_metadata[] =
    "UPDATE head SET operation = ?1, seq = ?2, chain = ?3, wall = ?4, clock = ?5,"
    " approvals_until = ?6, relay = ?7, generation = ?8, boot = ?9, uptime = ?10"
    POSTGRESQL_ONLY(" WHERE " IS_NEWEST_VERSION("head", "true", "clock"));
/* clang-format on */

static void write_counts(struct db *db, const struct client_activity *activity)
{
    for (enum status status = 0; status < STATUS_COUNT; status++) {
        for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
            int64_t change = activity->state_changes[status][reason];
            if (change)
                db_write(db, db->shared ? add_to_shared_count : add_to_count,
                         DB_TEXT(status_to_string(status)), DB_TEXT(reason_to_string(reason)),
                         DB_TEXT(activity->client), DB_NUMBER(change));
        }
    }
}

static void write_counters(struct batch *batch, const struct client_activity *activity)
{
    if (memcmp(&activity->counters, &(struct counters){}, sizeof activity->counters) == 0)
        return;
    struct db *db = batch_get_db(batch);
    const int64_t *counts = activity->counters.values;
    const struct db_value values[] = {
        DB_NUMBER(batch->reader->metadata.wall / MINUTE),
        DB_TEXT(activity->client),
        DB_NUMBER(counts[COUNTER_SENT]),
        DB_NUMBER(counts[COUNTER_SUPPRESSED]),
        DB_NUMBER(counts[COUNTER_HELD]),
        DB_NUMBER(counts[COUNTER_FAILED]),
        DB_NUMBER(counts[COUNTER_LOOKALIKES]),
        DB_NUMBER(counts[COUNTER_CONFLICTS]),
        {},
    };
    db_write_values(db, db->shared ? add_to_shared_activity : add_to_activity, values);
    if (db->shared)
        db_write_values(db, add_to_shared_totals, values);
}

static void write_activity(struct batch *batch)
{
    while (batch->activities.count) {
        struct client_activity *activity = &batch->activities.items[--batch->activities.count];
        write_counts(batch_get_db(batch), activity);
        write_counters(batch, activity);
        free(activity->client);
    }
}

static void write_metadata(struct batch *batch)
{
    const struct ledger_metadata *metadata = &batch->reader->metadata;
    batch_store_time(batch);
    if (batch_get_db(batch)->is_concurrent) {
        const struct ledger_metadata *initial = &batch->metadata_at_begin;
        /* Other relays' running batches rely on the generation that they have read. */
        if (metadata->generation != initial->generation)
            db_require_exclusive(batch_get_db(batch));
        pending_events_write(batch,
                             metadata->operation > initial->operation ? metadata->operation : 0);
        return;
    }
    db_write(batch_get_db(batch), update_metadata, DB_NUMBER(metadata->operation),
             DB_NUMBER(metadata->seq), DB_BLOB(metadata->chain.bytes, DIGEST_SIZE),
             DB_NUMBER(metadata->wall), DB_NUMBER(metadata->clock),
             DB_NUMBER(metadata->approvals_until), DB_NUMBER(metadata->relay),
             DB_NUMBER(metadata->generation), DB_NUMBER(metadata->stored.boot_id),
             DB_NUMBER(metadata->stored.uptime_ms));
}

bool batch_end(struct batch *batch, struct error *error)
{
    struct ledger *ledger = batch->ledger;
    write_activity(batch);
    if (!batch->skips_lease)
        relay_end_batch(batch);
    /* Only a successful write proves that a failing ledger has recovered. */
    if (batch_get_db(batch)->changed || ledger->writer.failing)
        write_metadata(batch);

    bool committed = db_end(batch_get_db(batch), error);
    pending_events_finish(batch);
    if (committed) {
        if (!batch->skips_lease)
            relay_on_commit(batch);
        batch_log_clock_gap(batch);
        if (batch->log.length && ledger->options.serving)
            log_write_lines(buffer_get_span(&batch->log));
        const struct buffer *files = &batch->pending_unlinks;
        for (size_t at = 0; at < files->length; at += strlen(files->data + at) + 1)
            unlinkat(ledger->body_directory, files->data + at, 0);
    } else {
        batch->reader->metadata = batch->metadata_before;
        ledger->generation = -1;
        if (!batch->failed_at_begin)
            flood_state_reset(&ledger->floods);
        if (batch_get_db(batch)->is_commit_unknown)
            relay_abandon(ledger);
    }
    buffer_truncate(&batch->log, 0);
    buffer_truncate(&batch->pending_unlinks, 0);
    return committed;
}

bool batch_run(struct batch *batch, void (*step)(struct batch *batch, void *argument),
               void *argument, struct error *error)
{
    batch_begin(batch);
    if (step)
        step(batch, argument);
    return batch_end(batch, error);
}
