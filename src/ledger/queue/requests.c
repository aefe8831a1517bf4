/* The requests for a claimed job: commit its intent, then record its outcome; or release it. */
#include <stdlib.h>
#include <sys/param.h>

#include <sendonce/base/log.h>
#include <sendonce/base/memory.h>
#include <sendonce/ledger/submit.h>

#include "../ledger_state.h"
#include "../operation/rebuild.h"
#include "../operation/rows.h"
#include "../operation/save.h"
#include "../review/withdraw.h"
#include "../submit/submit.h"
#include "outcome.h"

/* After this many data errors, an outcome is recorded with less of its data. */
enum {
    FAILURES_WITH_ASCII_TEXT = 2,
    FAILURES_WITHOUT_BOUNCE,
    FAILURES_WITH_DELAY,
};

static struct job *job_from_request(struct ledger_request *request)
{
    return CONTAINER_OF(request, struct job, request);
}

/* The provider may count its retention from the key's first use. A tenth is reserved for clock skew
 * and for the resend's duration. */
static int64_t compute_resend_deadline(const struct batch *batch, const struct job *job)
{
    int64_t first_sent = batch_get_time(batch);
    for (size_t i = 0; i < job->target_count; i++) {
        const struct recipient *recipient = &job->operation->recipients[job->targets[i].position];
        if (job->targets[i].intended && job->tries && recipient->changed < first_sent)
            first_sent = recipient->changed;
    }
    first_sent -= reader_get_uncounted_time(batch->reader, first_sent);
    return job->key_retention ? first_sent + job->key_retention - job->key_retention / 10 : 0;
}

static void apply_intent(struct batch *batch, struct ledger_request *request)
{
    struct job *job = job_from_request(request);
    job->is_intent_valid = job->relay == batch->relay;
    if (!job->is_intent_valid)
        return;
    if (!job->resend_of)
        job->resend_until = compute_resend_deadline(batch, job);
    char *positions = format_target_positions(job, true);
    db_write(batch_get_db(batch),
             DB_BULK
             "UPDATE queue SET intent = ?2, via = ?3, started = ?4, tls = ?5, reply_timeout = ?6,"
             " resend_until = ?7, key_keeper = ?8 WHERE operation = ?1",
             DB_NUMBER(job->operation->number), DB_TEXT(positions), DB_TEXT(job->upstream),
             DB_NUMBER(job->started), DB_TEXT(job->tls), DB_NUMBER(job->reply_timeout),
             DB_NUMBER(job->resend_until), DB_NUMBER(job->idempotency_scope));
    free(positions);
}

void ledger_commit_intent(struct ledger *ledger, struct job *job)
{
    static const struct request_kind kind = {
        .apply = apply_intent, .is_concurrent = true, .blocks_connection = true, .urgent = true};
    ledger_post(ledger, &job->request, &kind);
}

/* Reloads the operation unless the claimed copy is current, as it is while all of its recipients
 * are being sent to, or its revision is unchanged. Returns false if the operation no longer exists.
 */
static bool refresh_operation(struct batch *batch, struct job *job)
{
    bool may_have_changed = job->resend_of || job->target_count < job->operation->recipient_count;
    bool outdated = job->outdated || job->relay != batch->relay ||
                    (may_have_changed && !operation_has_current_revision(batch, job->operation));
    /* If this batch fails, the copy has changes that the ledger does not. */
    job->outdated = true;
    if (!outdated)
        return true;
    int64_t number = job->operation->number;
    bool is_own = job->relay == batch->relay;
    if (is_own && job->failure_count)
        operation_rebuild_rows(batch, number, "its rows were lost during an attempt");
    struct operation *reloaded = operation_load(batch->reader, number);
    size_t expected_count = MAX(job->operation->recipient_count, job->operation->submitted_count);
    if (is_own || reloaded)
        operation_check_complete(batch_get_db(batch),
                                 reloaded && reloaded->recipient_count >= expected_count ? reloaded
                                                                                         : nullptr);
    if (!reloaded || batch_get_db(batch)->failed) {
        operation_free(&reloaded);
        return false;
    }
    operation_free(&job->operation);
    job->operation = reloaded;
    return true;
}

/* The upstream refused or deferred it, or the terminator was never sent. So the hold is lifted,
 * unless another relay has since made an idempotent resend, which may have succeeded. */
static void lift_holds(struct batch *batch, struct job *job)
{
    struct operation *operation = job->operation;
    bool lifted = false;
    for (size_t i = 0; i < job->target_count; i++) {
        struct recipient *recipient = &operation->recipients[job->targets[i].position];
        if (recipient->state.status == STATUS_HELD &&
            recipient->unknown_attempt == job_get_header_attempt(job) &&
            recipient->attempt == job->attempt) {
            struct transition_input input = {.outcome = job->targets[i].outcome};
            recipient_set_state(batch, recipient, state_apply_attempt(input), job->reply);
            recipient->unknown_attempt = 0;
            lifted = true;
        }
    }
    if (!lifted)
        return;
    outcome_log_failures(batch, job);
    operation_save(batch, operation);
    if (!operation->claimed)
        apply_pending_withdrawals(batch, operation);
}

/* Another relay recovered this one's work, and recorded the attempt as unknown if it had an intent.
 */
static void report_late(struct batch *batch, struct job *job)
{
    int attempt = job_get_header_attempt(job);
    outcome_log(batch, job, AUDIT_LATE_REPORT);
    db_write(batch_get_db(batch),
             "UPDATE doubts SET locked_until = 0 WHERE operation = ?1 AND attempt = ?2",
             DB_NUMBER(job->operation->number), DB_NUMBER(attempt));

    char id[ATTEMPT_ID_SIZE];
    struct evidence evidence = {
        .attempt_id = attempt_id_format(job->operation->id, attempt, id),
        .source = "reply",
        .text = job->reply,
        .actor = RELAY_ACTOR,
    };
    if (job->outcome == ATTEMPT_ACCEPTED)
        evidence_apply(batch, &evidence);
    else if (job->outcome != ATTEMPT_UNKNOWN && !job->resend_of)
        lift_holds(batch, job);
}

static void apply_outcome(struct batch *batch, struct ledger_request *request)
{
    struct job *job = job_from_request(request);
    /* Another relay may be claiming the operation, or its rows may need to be rebuilt. */
    if (job->relay != batch->relay || job->failure_count)
        db_require_exclusive(batch_get_db(batch));
    if (!refresh_operation(batch, job))
        return;
    if (job->relay != batch->relay) {
        if (job->is_intent_valid)
            report_late(batch, job);
        return;
    }
    outcome_record(batch, job, 0);
    if (job->bounce && job->failure_count < FAILURES_WITHOUT_BOUNCE)
        submission_kind.apply(batch, &job->bounce->request);
    recipient_cache_store(batch, job->operation);
}

static void replace_non_ascii(char *text)
{
    for (; text && *text; text++)
        if (*text & 0x80)
            *text = '?';
}

/* The job stays claimed while its outcome is unrecorded, so it is not sent again. If the relay
 * stops first, recovery finds its intent and holds it. */
static enum request_recovery recover_job(struct ledger_request *request, const struct error *error)
{
    struct job *job = job_from_request(request);
    if (job->failure_count == FAILURES_WITH_DELAY)
        return REQUEST_RETRY_LATER;
    if (++job->failure_count == FAILURES_WITH_ASCII_TEXT) {
        replace_non_ascii(job->reply);
        replace_non_ascii(job->reference);
        replace_non_ascii(job->transcript.data);
        for (size_t i = 0; i < job->target_count; i++)
            replace_non_ascii(job->targets[i].reply);
    }
    if (job->failure_count < FAILURES_WITH_DELAY)
        return REQUEST_RETRY_NOW;
    log_warning("cannot record that attempt %d of operation %s was %s, and will retry: %s",
                job->attempt, job->operation->id,
                job->stage ? attempt_outcome_to_string(job->outcome) : "not started", error->text);
    return REQUEST_RETRY_LATER;
}

static void finish_job(struct ledger *ledger, struct ledger_request *request)
{
    struct job *job = job_from_request(request);
    if (job->bounce) {
        job->bounce->request.committed = request->committed && job->relay == ledger->lease.relay &&
                                         job->failure_count < FAILURES_WITHOUT_BOUNCE;
        submission_kind.finish(ledger, &job->bounce->request);
    }
    job_free(&job);
}

static struct submission *get_bounce(struct ledger_request *request)
{
    return job_from_request(request)->bounce;
}

void ledger_record_outcome(struct ledger *ledger, struct job *job)
{
    static const struct request_kind kind = {
        .apply = apply_outcome,
        .recover = recover_job,
        .finish = finish_job,
        .get_submission = get_bounce,
        .is_concurrent = true,
        .persistent = true,
    };
    ledger_post(ledger, &job->request, &kind);
}

static void apply_release(struct batch *batch, struct ledger_request *request)
{
    struct job *job = job_from_request(request);
    if (job->relay != batch->relay || !refresh_operation(batch, job))
        return;
    queue_put(batch, job->operation,
              (struct queue_entry){job->route, job->moves_to_front ? 0 : job->due, job->tries,
                                   job->waited_ms});
    apply_pending_withdrawals(batch, job->operation);
}

void ledger_release_job(struct ledger *ledger, struct job *job)
{
    static const struct request_kind kind = {
        .apply = apply_release,
        .recover = recover_job,
        .finish = finish_job,
        .is_concurrent = true,
        .persistent = true,
    };
    ledger_post(ledger, &job->request, &kind);
}
