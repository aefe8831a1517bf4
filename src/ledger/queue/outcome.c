/* Recording how an attempt ended, whether its relay reports that or has stopped. */
#include "outcome.h"

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>

#include "../audit/append.h"
#include "../audit/repeated_deferral.h"
#include "../ledger_state.h"
#include "../operation/rows.h"
#include "../operation/save.h"
#include "../review/withdraw.h"
#include "../rules/resend.h"
#include "quarantine.h"

static void write_attempt_id(struct batch *batch, const char *name,
                             const struct operation *operation, int attempt)
{
    char id[ATTEMPT_ID_SIZE];
    audit_add_logged_field(batch, name, attempt_id_format(operation->id, attempt, id));
}

void outcome_log(struct batch *batch, const struct job *job, enum audit_event event)
{
    const struct operation *operation = job->operation;
    struct buffer *detail = audit_begin_event(batch, event, operation, RELAY_ACTOR);
    write_attempt_id(batch, "attempt", operation, job->attempt);
    if (job->resend_of)
        write_attempt_id(batch, "resend_of", operation, job->resend_of);
    if (job->retry_of)
        write_attempt_id(batch, "retry_of", operation, job->retry_of);
    audit_add_logged_field(batch, "upstream", job->upstream ? job->upstream : job->route);
    /* A short attempt can start during the group commit delay of the batch that records it. */
    int64_t ended = batch->reader->metadata.wall;
    int64_t started = job->started && job->started < ended ? job->started : ended;
    bool is_deferral = event == AUDIT_ATTEMPT && job->outcome == ATTEMPT_DEFERRED;
    json_write_time(detail, "started", started);
    json_write_time(detail, "ended", ended);
    audit_add_logged_field(batch, "stage", job->stage);
    audit_add_logged_field(batch, "outcome", attempt_outcome_to_string(job->outcome));
    audit_add_logged_field(batch, "reply", job->reply);
    json_write_string(detail, "reference", job->reference);
    json_write_string(detail, "tls", job->tls);
    json_write_open(detail, "recipients", '[');
    for (const struct target *target = job->targets; target < job->targets + job->target_count;
         target++) {
        if (!target->tried)
            continue;
        is_deferral &= target->outcome == ATTEMPT_DEFERRED;
        json_write_open(detail, nullptr, '{');
        json_write_string(detail, "address", operation->recipients[target->position].address);
        json_write_string(detail, "outcome", attempt_outcome_to_string(target->outcome));
        if (target->reply)
            json_write_string(detail, "reply", target->reply);
        json_write_close(detail, '}');
    }
    json_write_close(detail, ']');
    json_write_string(detail, "dialogue", job->transcript.data);
    /* Reading the earlier attempt may be what failed. */
    if (is_deferral && job->tries && !job->failure_count)
        deferral_compact_detail(batch, job->attempt, started);
    audit_end_event(batch);
}

static bool has_entered_state(const struct recipient *recipient, struct state state)
{
    return recipient->unsaved && recipient->state.status == state.status &&
           recipient->state.reason == state.reason;
}

/* One event for the recipients that the attempt left in `state`, if there are any. */
static void log_state_change(struct batch *batch, const struct job *job, struct state state)
{
    const struct operation *operation = job->operation;
    struct buffer *detail = nullptr;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        if (!has_entered_state(&operation->recipients[i], state))
            continue;
        if (!detail) {
            detail = audit_begin_event(batch, audit_event_from_status(state.status), operation,
                                       RELAY_ACTOR);
            audit_add_logged_field(batch, "reason", reason_to_string(state.reason));
            write_attempt_id(batch, "attempt", operation, job_get_header_attempt(job));
            json_write_open(detail, "recipients", '[');
        }
        json_write_string(detail, nullptr, operation->recipients[i].address);
    }
    if (detail) {
        json_write_close(detail, ']');
        audit_end_event(batch);
        batch_increment_counter(batch, operation->client,
                                state.status == STATUS_HELD ? COUNTER_HELD : COUNTER_FAILED);
    }
}

void outcome_log_failures(struct batch *batch, const struct job *job)
{
    static const struct state failure_states[] = {
        {STATUS_HELD, REASON_UNKNOWN},       {STATUS_FAILED, REASON_REFUSED},
        {STATUS_FAILED, REASON_EXPIRED},     {STATUS_FAILED, REASON_DAMAGED},
        {STATUS_FAILED, REASON_UNSUPPORTED},
    };
    for (size_t i = 0; i < COUNT_OF(failure_states); i++)
        log_state_change(batch, job, failure_states[i]);
}

static void record_unknown_attempt(struct batch *batch, const struct job *job, int64_t locked_until)
{
    char *positions = format_target_positions(job, true);
    db_write(batch_get_db(batch),
             "INSERT INTO doubts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, ?8, ?9)"
             " ON CONFLICT (operation, attempt) DO UPDATE SET locked_until = ?7"
             " WHERE doubts.locked_until < ?7",
             DB_NUMBER(job->operation->number), DB_NUMBER(job_get_header_attempt(job)),
             DB_TEXT(job->upstream ? job->upstream : job->route), DB_NUMBER(job->started),
             DB_TEXT(positions), DB_NUMBER(job->resend_until), DB_NUMBER(locked_until),
             DB_NUMBER(batch_get_time(batch)), DB_NUMBER(job->idempotency_scope));
    free(positions);
}

static void apply_to_target(struct batch *batch, const struct job *job, const struct target *target)
{
    struct recipient *recipient = &job->operation->recipients[target->position];
    if (target->tried) {
        recipient->attempt = job->attempt;
        recipient->unsaved = true;
    }
    /* Evidence can settle a recipient while its idempotent resend is in flight. */
    if (recipient->state.status != STATUS_QUEUED || (!target->tried && !job->cannot_resend))
        return;

    struct transition_input input = {
        .outcome = target->tried ? target->outcome : ATTEMPT_DEFERRED,
        .is_resend = job->resend_of,
        .may_resend =
            !job->cannot_resend && batch_get_time(batch) + job->retry_delay_ms < job->resend_until,
        .is_expired = job->is_expired,
        .damaged = job->damaged,
        .is_unsupported = target->is_unsupported,
    };
    if (input.outcome == ATTEMPT_UNKNOWN && !input.is_resend)
        recipient->unknown_attempt = job_get_header_attempt(job);
    /* After any other outcome, a person decides, and the next attempt needs a new id. */
    if (target->intended && job->idempotency_scope && !input.is_resend)
        recipient->keyed_attempt =
            input.outcome == ATTEMPT_DEFERRED || input.outcome == ATTEMPT_ACCEPTED
                ? job_get_header_attempt(job)
                : 0;
    const char *note = target->reply ? target->reply : job->reply;
    recipient_set_state(batch, recipient, state_apply_attempt(input),
                        input.outcome == ATTEMPT_ACCEPTED ? nullptr : note);
}

void outcome_record(struct batch *batch, struct job *job, int64_t locked_until)
{
    struct operation *operation = job->operation;
    bool seen[ATTEMPT_OUTCOME_COUNT] = {};
    size_t tried = 0;
    for (const struct target *target = job->targets; target < job->targets + job->target_count;
         target++) {
        apply_to_target(batch, job, target);
        tried += target->tried;
        seen[target->outcome] |= target->tried;
    }
    if (tried)
        outcome_log(batch, job, AUDIT_ATTEMPT);
    if (seen[ATTEMPT_UNKNOWN])
        record_unknown_attempt(batch, job, locked_until);
    if (seen[ATTEMPT_ACCEPTED])
        batch_increment_counter(batch, operation->client, COUNTER_SENT);
    apply_pending_evidence(batch, operation);
    bool is_resent = seen[ATTEMPT_UNKNOWN] && rules_resend_unknown(batch, job);
    outcome_log_failures(batch, job);

    /* The rest of a split recipient list is due immediately, unless none of this part was accepted.
     */
    bool needs_retry = !is_resent && (seen[ATTEMPT_DEFERRED] || seen[ATTEMPT_UNKNOWN]);
    bool backs_off = needs_retry && !(tried < job->target_count && seen[ATTEMPT_ACCEPTED]);
    operation_write(batch, operation);
    queue_put(batch, operation,
              (struct queue_entry){
                  .upstream = job->resend_of ? operation->upstream : job->route,
                  .due = job->moves_to_front
                             ? 0
                             : batch_get_time(batch) + (backs_off ? job->retry_delay_ms : 0),
                  .tries = job->tries + backs_off,
                  .waited_ms = job->waited_ms + (backs_off ? job->charged_ms : 0),
              });
    apply_pending_withdrawals(batch, operation);
}

/* Rebuilds a stopped relay's job from its row in the queue. */
static struct job *load_orphaned_job(struct batch *batch, struct db_rows *rows)
{
    struct operation *operation = operation_load(batch->reader, db_get_integer(rows, 0));
    operation_check_complete(batch_get_db(batch), operation);
    if (batch_get_db(batch)->failed) {
        operation_free(&operation);
        return nullptr;
    }
    struct job *job = job_new(operation, db_get_text(rows, 1));
    const char *intent = db_get_text(rows, 4);
    job->tries = (int)db_get_integer(rows, 2);
    job->waited_ms = db_get_integer(rows, 3);
    job->upstream = string_copy(db_get_text(rows, 5));
    job->started = db_get_integer(rows, 6);
    job->tls = string_copy(db_get_text(rows, 7));
    job->reply_timeout = db_get_integer(rows, 8);
    job->resend_until = db_get_integer(rows, 9);
    job->idempotency_scope = db_get_integer(rows, 10);
    job->stage = intent ? "dot" : "claimed";
    job->outcome = intent ? ATTEMPT_UNKNOWN : ATTEMPT_DEFERRED;
    job->reply = string_copy(intent ? "the relay stopped while it was sending the terminator or "
                                      "waiting for the reply"
                                    : "the relay stopped before the terminator");

    if (intent) {
        job->target_count = 0;
        for (size_t position; job->target_count < operation->recipient_count &&
                              positions_next(&intent, operation->recipient_count, &position);)
            job->targets[job->target_count++] = (struct target){position, .intended = true};
        /* It was a resend only if it covered recipients that were waiting for one. */
        if (!job->target_count ||
            operation->recipients[job->targets[0].position].unknown_attempt != job->resend_of)
            job->resend_of = 0;
    }
    for (size_t i = 0; i < job->target_count; i++) {
        job->targets[i].tried = true;
        job->targets[i].outcome = job->outcome;
    }
    job_select_attempt_id(job);
    struct unknown_attempt unknown = {};
    if (job->resend_of && unknown_attempt_load(batch, operation->number, job->resend_of, &unknown))
        job->resend_until = unknown.resend_until;
    unknown_attempt_destroy(&unknown);
    return job;
}

void outcomes_recover(struct batch *batch, int64_t relay, bool is_confirmed_dead)
{
    for (;;) {
        struct db_rows rows =
            db_query(batch_get_db(batch),
                     "SELECT operation, upstream, tries, waited, intent, via, started, tls,"
                     " reply_timeout, resend_until, key_keeper FROM queue WHERE relay = ?1 LIMIT 1",
                     DB_NUMBER(relay));
        bool is_found = db_next(&rows);
        quarantine_set_suspect(batch, is_found ? db_get_integer(&rows, 0) : 0, relay);
        struct job *job = is_found ? load_orphaned_job(batch, &rows) : nullptr;
        db_finish(&rows);
        if (!job)
            return;
        outcome_record(batch, job,
                       is_confirmed_dead ? 0 : batch_get_time(batch) + job->reply_timeout);
        job_free(&job);
    }
}
