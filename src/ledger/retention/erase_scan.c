/* Scans the whole ledger for one address, page by page, outside the writer thread. */
#include <sendonce/ledger/erase.h>

#include <stdlib.h>
#include <string.h>

#include "../db/db.h"
#include "../db/sqlite/zero_free_space.h"
#include "../operation/rows.h"
#include "../rules/table.h"
#include "../salvage/repair.h"
#include "../search/bloom_index.h"
#include "address_match.h"
#include "erase_commit.h"

static constexpr int OPERATIONS_PER_PAGE = 128;
static constexpr int EVENTS_PER_PAGE = 1024;
static constexpr size_t READ_SIZE = (size_t)1 << 20;

struct erase_scan {
    struct ledger *ledger;
    struct ledger_reader *reader;
    struct erasure *erasure;
    struct error *error;
    char *reason;
    bool has_data_error; /* A step failed on damaged data. */
    struct ledger_metadata end;
    int64_t stale_block; /* A search block whose filter must be rebuilt, or -1. */
    struct buffer
        skipped_operations; /* One byte for each operation: true if its events must be skipped. */
};

struct step_call {
    struct erase_scan *scan;
    void (*run)(struct batch *batch, void *step);
    struct erasure_step *step;
};

static void apply_step(struct batch *batch, void *argument)
{
    const struct step_call *call = argument;
    call->run(batch, call->step);
    call->scan->has_data_error |= batch_get_db(batch)->is_data_error;
}

static bool run_step(struct erase_scan *scan, void (*run)(struct batch *batch, void *step),
                     struct erasure_step *step)
{
    step->erasure = scan->erasure;
    step->reason = scan->reason;
    return scan->erasure->dry_run ||
           ledger_call(scan->ledger, apply_step, &(struct step_call){scan, run, step}, scan->error);
}

static bool report_progress(struct erase_scan *scan, int64_t done)
{
    return scan->erasure->progress(scan->erasure, done, scan->end.operation + scan->end.seq);
}

/* Searches the readable part of a damaged body. */
static bool read_body(struct erase_scan *scan, struct operation *operation, bool *mentions)
{
    reader_begin(scan->reader);
    bool has_body = operation_load_body(scan->reader, operation);
    bool read = reader_end(scan->reader, scan->error);
    if (!read || !has_body)
        return read;

    struct buffer message = {};
    struct error read_error;
    struct body_reader *reader = body_reader_open(scan->reader->data_dir, &operation->body);
    enum body_read_result result = BODY_MORE;
    while (result == BODY_MORE)
        result = body_reader_next(reader, &message, READ_SIZE, &read_error);
    body_reader_close(&reader);
    *mentions = scan->erasure->message_mentions(buffer_get_span(&message), scan->erasure->address);
    buffer_destroy(&message);
    return result != BODY_UNREADABLE || error_set(scan->error, "%s", read_error.text);
}

static bool refresh_search(struct erase_scan *scan, int64_t next_block)
{
    struct erasure_step step = {.number = scan->stale_block};
    scan->stale_block = next_block;
    return step.number < 0 || step.number == next_block || run_step(scan, erase_from_search, &step);
}

static void update_counts(struct erase_scan *scan, const struct operation *operation,
                          struct erasure_plan plan)
{
    struct erasure *erasure = scan->erasure;
    if (plan.is_skipped || (plan.is_match && erasure->dry_run)) {
        while ((int64_t)scan->skipped_operations.length < operation->number)
            buffer_append_byte(&scan->skipped_operations, false);
        buffer_append_byte(&scan->skipped_operations, true);
    }
    if (plan.is_skipped) {
        buffer_append(&erasure->skipped_ids, operation->id, ID_SIZE);
        return;
    }
    erasure->matching += plan.is_match;
    erasure->shared += plan.shared;
    erasure->discarded += plan.discards;
    erasure->mentions += plan.is_affected && !plan.is_match;
}

static bool scan_operation(struct erase_scan *scan, struct operation *operation,
                           bool has_inline_body)
{
    struct erasure_step step = {.number = operation->number};
    if ((has_inline_body || operation->body.file[0]) &&
        !read_body(scan, operation, &step.body_mentions))
        return false;
    step.plan = erasure_plan(operation, scan->erasure->address, step.body_mentions);
    if (!step.plan.is_affected)
        return true;
    if (!refresh_search(scan, step.number / BLOCK_SIZE))
        return false;
    do {
        if (!run_step(scan, erase_operation, &step))
            return false;
    } while (step.unfinished);
    update_counts(scan, operation, step.plan);
    return true;
}

/* Moves `*after` past the page. */
static bool scan_operations(struct erase_scan *scan, int64_t *after)
{
    struct operation *page[OPERATIONS_PER_PAGE] = {};
    reader_begin(scan->reader);
    int64_t first =
        db_query_number(scan->reader->db, "SELECT min(number) FROM operations WHERE number > ?1",
                        DB_NUMBER(*after));
    *after = first ? first + OPERATIONS_PER_PAGE - 1 : scan->end.operation;
    struct db_rows rows =
        db_query(scan->reader->db,
                 "SELECT " OPERATION_COLUMNS " FROM operations AS o"
                 " LEFT JOIN queue AS q ON q.operation = o.number"
                 " JOIN recipients AS r ON r.operation = o.number"
                 " WHERE o.number BETWEEN ?1 AND ?2 ORDER BY o.number, r.position",
                 DB_NUMBER(first), DB_NUMBER(first ? *after : 0));
    while (db_next(&rows)) {
        struct operation **slot = &page[db_get_integer(&rows, 0) - first];
        *slot = operation_read_row(&rows, *slot);
    }
    /* Most bodies are already pruned, and a query for each would cost a transaction. */
    bool has_inline_body[OPERATIONS_PER_PAGE] = {};
    rows =
        db_query(scan->reader->db, "SELECT operation FROM bodies WHERE operation BETWEEN ?1 AND ?2",
                 DB_NUMBER(first), DB_NUMBER(first ? *after : 0));
    while (db_next(&rows))
        has_inline_body[db_get_integer(&rows, 0) - first] = true;
    bool ok = reader_end(scan->reader, scan->error);
    for (size_t i = 0; i < OPERATIONS_PER_PAGE; i++) {
        ok = ok && (!page[i] || scan_operation(scan, page[i], has_inline_body[i]));
        operation_free(&page[i]);
    }
    return ok;
}

static bool is_skipped_operation(const struct erase_scan *scan, int64_t operation)
{
    return operation > scan->end.operation ||
           (operation > 0 && operation < (int64_t)scan->skipped_operations.length &&
            scan->skipped_operations.data[operation]);
}

static bool scan_events(struct erase_scan *scan, int64_t *after)
{
    int64_t found[EVENTS_PER_PAGE];
    size_t count = 0;
    reader_begin(scan->reader);
    struct db_rows rows = db_query(scan->reader->db,
                                   "SELECT seq, operation, decompress(detail) FROM events"
                                   " WHERE seq > ?1 ORDER BY seq LIMIT ?2",
                                   DB_NUMBER(*after), DB_NUMBER(EVENTS_PER_PAGE));
    *after = scan->end.seq;
    while (db_next(&rows)) {
        *after = db_get_integer(&rows, 0);
        if (!is_skipped_operation(scan, db_get_integer(&rows, 1)) &&
            json_mentions(db_get_text(&rows, 2), scan->erasure->address))
            found[count++] = *after;
    }
    bool ok = reader_end(scan->reader, scan->error);
    for (size_t i = 0; ok && i < count; i++)
        ok = run_step(scan, erase_event, &(struct erasure_step){.number = found[i]});
    scan->erasure->events += (int64_t)count;
    return ok;
}

static bool scan_ledger(struct erase_scan *scan)
{
    reader_begin(scan->reader);
    scan->end = scan->reader->metadata;
    scan->erasure->rules = rules_count_mentions(scan->reader, scan->erasure->address);
    bool ok = reader_end(scan->reader, scan->error);
    /* Otherwise a wrong data directory would be reported as having no match. */
    if (ok && !scan->end.seq)
        return error_set(
            scan->error,
            "the ledger in %s has never been used. -c FILE or --data DIR names another",
            ledger_get_options(scan->ledger)->url ? "PostgreSQL" : scan->reader->data_dir);
    for (int64_t after = 0; ok && after < scan->end.operation;)
        ok = report_progress(scan, after) && scan_operations(scan, &after);
    ok = refresh_search(scan, -1) && ok;
    for (int64_t after = 0; ok && after < scan->end.seq;)
        ok = report_progress(scan, scan->end.operation + after) && scan_events(scan, &after);
    ok = ok && run_step(scan, erase_from_rules_and_floods, &(struct erasure_step){});
    return ok && run_step(scan, erase_from_alerts_and_conditions, &(struct erasure_step){}) &&
           (scan->erasure->dry_run ||
            ledger_zero_free_space(scan->ledger, scan->erasure, scan->error));
}

/* A row on a corrupt page can be neither searched nor deleted, so the ledger is repaired first. */
static bool scan_with_repair(struct erase_scan *scan)
{
    struct erasure *erasure = scan->erasure;
    struct erasure initial = *erasure;
    scan->reader->db->has_corrupt_page = false;
    if (scan_ledger(scan))
        return true;
    if (!scan->reader->db->has_corrupt_page && !scan->has_data_error)
        return false;
    if (scan->reader->db->has_corrupt_page && !ledger_request_repair(scan->ledger, scan->error))
        return false;
    buffer_destroy(&erasure->skipped_ids);
    buffer_truncate(&scan->skipped_operations, 0);
    /* A real run does not find again what it has already erased. */
    if (erasure->dry_run)
        *erasure = initial;
    return scan_ledger(scan) || error_set(scan->error, "%s. " SALVAGE_ADVICE, scan->error->text);
}

bool ledger_erase(struct ledger *ledger, struct ledger_reader *reader, struct erasure *erasure,
                  struct error *error)
{
    struct erase_scan scan = {
        .ledger = ledger,
        .reader = reader,
        .erasure = erasure,
        .error = error,
        .reason = redact_address(erasure->reason ? erasure->reason : "", erasure->address),
        .stale_block = -1,
    };
    bool erased = scan_with_repair(&scan);
    buffer_destroy(&scan.skipped_operations);
    free(scan.reason);
    return erased;
}
