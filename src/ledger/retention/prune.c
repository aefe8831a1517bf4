/* Retention, in small commits.
 *
 * Settling an operation always writes an event, so the log lists operations in settlement order.
 * One cursor follows it for records, and others for bodies. A cursor skips unsettled mail, which a
 * later event will list again, and stops at the first operation that was settled too recently. */
#include <sendonce/ledger/prune.h>

#include <string.h>

#include <sendonce/ledger/queries.h>
#include <sendonce/ledger/task_lease.h>

#include "../audit/append.h"
#include "../audit/redaction.h"
#include "../db/sqlite/release_space.h"
#include "../operation/body_transfer.h"
#include "../salvage/repair.h"
#include "body_cursors.h"
#include "delete.h"
#include "events.h"

static constexpr int EVENTS_PER_STEP = 128;
/* A body cursor skips the events of other cursors' clients, so a step may read more of them. */
static constexpr int MAX_SCANNED_EVENTS = 4096;
static constexpr int APPROVALS_PER_STEP = 32;
#define BYTES_PER_STEP ((int64_t)1 << 20)
static constexpr int RECIPIENTS_PER_STEP = 512;
#define SETTLES                                                                                    \
    "event NOT IN ('duplicate', 'lookup', 'body-read', 'unconfirmed', 'erased', 'delivery',"       \
    " 'assigned', 'noted')"

struct prune_step {
    struct prune_request *request;
    int64_t end;           /* The last event of this pass. */
    int64_t position;      /* The stage's cursor. */
    int64_t isolate_until; /* Up to this event, each commit handles only one event. */
    const struct body_cursor *body_cursor; /* nullptr in the other stages. */
    bool more;
    bool has_data_error;
    const char *task_name; /* Of the cursor that the step follows, if any. */

    /* State of the current commit. */
    struct batch *batch;
    struct prune_counts pruned;
    struct redactions redactions;
    struct event_deletion deletion;
    int64_t bytes;
    size_t recipients;
};

struct prune_pass {
    const char *task_name;
    int64_t retention_ms;
    bool (*applies_to)(struct prune_step *step, const struct operation *operation);
    /* Returns false if the work must continue in the next step. */
    bool (*prune)(struct prune_step *step, const struct operation *operation);
};

struct prune_candidate {
    int64_t seq;
    int64_t operation; /* 0 unless the event may have settled one. */
};

static bool has_prunable_body(struct prune_step *step, const struct operation *operation)
{
    for (size_t i = 0; i < operation->recipient_count; i++)
        if (operation->recipients[i].approval)
            return false;
    return operation_has_body(batch_get_reader(step->batch), operation);
}

static bool prune_body(struct prune_step *step, const struct operation *operation)
{
    delete_body(step->batch, operation);
    step->bytes += operation->body.size;
    step->pruned.bodies++;
    return true;
}

static bool prune_record(struct prune_step *step, const struct operation *operation)
{
    if (!redactions_add_operation(&step->redactions, step->batch, operation->number, ""))
        return false;
    if (operation_has_body(batch_get_reader(step->batch), operation)) {
        step->bytes += operation->body.size;
        step->pruned.bodies++;
    }
    delete_operation(step->batch, operation);
    step->pruned.operations++;
    return true;
}

/* Reads a bounded number of events, since an operation can have any number of repeats. */
static bool has_later_settlement(struct batch *batch, struct prune_candidate candidate)
{
    return db_query_number(batch_get_db(batch),
                           "SELECT count(*) FROM (SELECT event FROM events"
                           " WHERE operation = ?1 AND seq > ?2 ORDER BY seq LIMIT 1024) AS later"
                           " WHERE " SETTLES,
                           DB_NUMBER(candidate.operation), DB_NUMBER(candidate.seq));
}

/* Returns false if the cursor must stop before this event. */
static bool visit_candidate(struct prune_step *step, const struct prune_pass *pass,
                            struct prune_candidate candidate)
{
    struct ledger_reader *reader = batch_get_reader(step->batch);
    struct operation *operation = operation_load(reader, candidate.operation);
    int64_t settled = operation ? operation_get_settled_time(operation) : INT64_MAX;
    bool passed = true;
    if (settled != INT64_MAX && (!pass->applies_to || pass->applies_to(step, operation))) {
        if (settled < reader->metadata.clock - pass->retention_ms && !operation->claimed)
            passed = pass->prune(step, operation);
        else
            step->more = passed = has_later_settlement(step->batch, candidate);
    }
    step->recipients += operation ? operation->recipient_count : 0;
    operation_free(&operation);
    return passed;
}

static bool is_full(const struct prune_step *step)
{
    return step->bytes >= BYTES_PER_STEP || step->recipients >= RECIPIENTS_PER_STEP ||
           redactions_are_full(&step->redactions);
}

/* Reads the events after `step->position`. A run of events that settle nothing for this cursor
 * becomes one candidate. */
static size_t read_candidates(struct prune_step *step,
                              struct prune_candidate candidates[static EVENTS_PER_STEP])
{
    const struct body_cursor *cursor = step->body_cursor;
    int limit = cursor && strcmp(cursor->task_name, DEFAULT_BODY_CURSOR) != 0 ? MAX_SCANNED_EVENTS
                                                                              : EVENTS_PER_STEP;
    struct db_rows rows = db_query(
        batch_get_db(step->batch),
        "SELECT seq, CASE WHEN " SETTLES " AND (?4 = '' OR ?4 = " BODY_CURSOR_OF(
            "(SELECT client FROM operations WHERE number = events.operation)") ") THEN operation END FROM events WHERE seq > ?1 AND seq <= ?2 ORDER BY seq LIMIT ?3",
        DB_NUMBER(step->position), DB_NUMBER(step->end),
        DB_NUMBER(step->position < step->isolate_until ? 1 : limit),
        DB_TEXT(cursor ? cursor->task_name : ""));
    size_t count = 0;
    while (count < EVENTS_PER_STEP && db_next(&rows)) {
        if (count && !candidates[count - 1].operation)
            count--;
        candidates[count++] =
            (struct prune_candidate){db_get_integer(&rows, 0), db_get_integer(&rows, 1)};
    }
    db_finish(&rows);
    return count;
}

static void follow_log(struct prune_step *step, const struct prune_pass *pass)
{
    struct prune_candidate candidates[EVENTS_PER_STEP];
    int64_t start = task_get_progress(batch_get_reader(step->batch), pass->task_name);
    step->position = start;
    step->task_name = pass->task_name;
    size_t count = read_candidates(step, candidates);

    step->more = count;
    for (size_t i = 0; i < count && !is_full(step); i++) {
        if (candidates[i].operation && !visit_candidate(step, pass, candidates[i]))
            break;
        step->position = candidates[i].seq;
    }
    if (step->position != start)
        task_save_progress(step->batch, pass->task_name, step->position);
}

static void prune_bodies(struct prune_step *step)
{
    follow_log(step,
               &(struct prune_pass){step->body_cursor->task_name, step->body_cursor->retention_ms,
                                    has_prunable_body, prune_body});
}

static void delete_events(struct prune_step *step,
                          void (*delete)(struct batch *batch, struct event_deletion *deletion))
{
    step->deletion = (struct event_deletion){.retention_ms = step->request->record_retention_ms,
                                             .end_seq = step->end,
                                             .redactions = &step->redactions};
    delete(step->batch, &step->deletion);
    step->pruned.events = step->deletion.deleted_count;
    step->more |= step->deletion.has_more;
}

static void prune_events(struct prune_step *step)
{
    delete_events(step, events_delete_next);
}

/* Deletes events in the same commit where possible, so that their pages are written once. */
static void prune_records(struct prune_step *step)
{
    follow_log(step, &(struct prune_pass){"prune:records", step->request->record_retention_ms,
                                          nullptr, prune_record});
    if (step->pruned.operations && step->position > step->isolate_until)
        delete_events(step, events_delete_prefix);
}

static void prune_approvals(struct prune_step *step)
{
    for (int i = 0; i < APPROVALS_PER_STEP; i++) {
        bool removed = false;
        step->position = delete_old_approval(step->batch, step->request->record_retention_ms,
                                             step->position, &removed);
        step->more = step->position;
        if (!step->more)
            return;
        if (removed)
            redactions_add_event(&step->redactions, step->batch, step->position);
        step->pruned.approvals += removed;
    }
}

static void prune_expired_rows(struct prune_step *step)
{
    step->more = delete_expired_rows(step->batch, step->request->record_retention_ms);
}

static void record_pruning(struct prune_step *step)
{
    const struct prune_counts *pruned = &step->pruned;
    if (!pruned->bodies && !pruned->operations && !pruned->events && !pruned->approvals &&
        !step->redactions.count)
        return;
    struct buffer *detail =
        audit_begin_event(step->batch, AUDIT_PRUNED, nullptr, step->request->actor);
    json_write_integer(detail, "bodies", pruned->bodies);
    json_write_integer(detail, "operations", pruned->operations);
    json_write_integer(detail, "events", pruned->events);
    json_write_integer(detail, "approvals", pruned->approvals);
    events_write_deletion(step->batch, &step->deletion, detail);
    redactions_write_ranges(&step->redactions, detail);
    audit_end_event(step->batch);
}

struct prune_stage {
    void (*run)(struct prune_step *step);
    struct prune_step step;
};

static void run_step(struct batch *batch, void *argument)
{
    struct prune_stage *stage = argument;
    struct prune_step *step = &stage->step;
    *step = (struct prune_step){
        step->request,     step->end ? step->end : batch_get_reader(batch)->metadata.seq,
        step->position,    step->isolate_until,
        step->body_cursor, .batch = batch};
    stage->run(step);
    record_pruning(step);
    step->has_data_error = batch_get_db(batch)->is_data_error;
}

static void load_position(struct batch *batch, void *argument)
{
    struct prune_step *step = argument;
    step->position =
        step->task_name ? task_get_progress(batch_get_reader(batch), step->task_name) : 0;
}

static void skip_event(struct batch *batch, void *argument)
{
    struct prune_step *step = argument;
    task_save_progress(batch, step->task_name, step->position + 1);
}

/* Handles a step that failed on damaged data. The first retry follows the writer's repair, and
 * takes one event at a time. Returns false if that failed too: the event, or else the stage, is
 * skipped. */
static bool recover_step(struct ledger *ledger, struct prune_step *step)
{
    struct error error;
    step->more = ledger_call(ledger, load_position, step, &error) && step->position < step->end;
    if (step->more && step->position >= step->isolate_until) {
        step->isolate_until = step->position + EVENTS_PER_STEP;
        return true;
    }
    step->more = step->more && step->task_name && ledger_call(ledger, skip_event, step, &error);
    return false;
}

static void add_counts(struct prune_counts *total, const struct prune_counts *counts)
{
    total->bodies += counts->bodies;
    total->operations += counts->operations;
    total->events += counts->events;
    total->approvals += counts->approvals;
}

/* Returns false if the pass must end. Clears `*is_complete` and sets `error` after any failure. */
static bool run_stage(struct ledger *ledger, struct prune_stage stage, bool *is_complete,
                      struct error *error)
{
    struct prune_step *step = &stage.step;
    struct prune_request *request = step->request;
    do {
        struct error cause;
        step->has_data_error = false;
        if (ledger_call(ledger, run_step, &stage, &cause)) {
            add_counts(&request->pruned, &step->pruned);
        } else if (!step->has_data_error) {
            *is_complete = error_set(error, "%s", cause.text);
            return false;
        } else if (!recover_step(ledger, step)) {
            *is_complete =
                error_set(error, "damaged records were skipped: %s. " SALVAGE_ADVICE, cause.text);
        }
        if (step->more && !request->progress(request, step->position, step->end))
            return false;
    } while (step->more);
    return true;
}

bool ledger_prune(struct ledger *ledger, struct prune_request *request, struct error *error)
{
    static void (*const stages[])(struct prune_step *) = {
        prune_records, prune_bodies, prune_approvals, prune_events, prune_expired_rows, nullptr,
    };
    [[gnu::cleanup(body_cursors_destroy)]] struct body_cursors cursors = {.request = request};
    bool is_loaded = body_cursors_load(ledger, &cursors, error);
    /* The retry follows the writer's repair of damaged data. */
    if (!is_loaded && !body_cursors_load(ledger, &cursors, error))
        return false;
    bool is_complete = body_remove_expired_uploads(ledger, error);
    for (size_t i = 0; stages[i]; i++) {
        bool is_body_stage = stages[i] == prune_bodies;
        for (size_t j = 0; j < (is_body_stage ? cursors.count : 1); j++) {
            struct prune_step step = {request,
                                      .body_cursor = is_body_stage ? &cursors.items[j] : nullptr};
            if (!run_stage(ledger, (struct prune_stage){stages[i], step}, &is_complete, error))
                return is_complete;
        }
    }
    ledger_release_free_pages(ledger, request);
    return is_complete;
}
