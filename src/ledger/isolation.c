/* Bisects a batch that failed with a data error, and handles the step that fails alone. */
#include "ledger_state.h"

#include <sendonce/base/clock.h>
#include <sendonce/base/log.h>
#include <sendonce/base/memory.h>

#include "queue/quarantine.h"
#include "salvage/repair.h"

static constexpr int64_t RETRY_INTERVAL_MS = SECOND;
/* A retry of many failing requests is slow, since PostgreSQL reconnects after each. The next waits
 * this many times as long, so that other mail gets most of the writer's time. */
static constexpr int64_t RETRY_DELAY_FACTOR = 2;
static constexpr int64_t WARNING_INTERVAL_MS = 10 * SECOND;
/* For this long after a data error, each ledger_call() gets a transaction of its own. */
static constexpr int64_t CALL_SEPARATION_MS = MINUTE;
/* With this many outcomes unrecorded, the fault is not specific to a message, so delivery stops. */
static constexpr size_t MAX_DEFERRED_COUNT = 64;
/* Limits how long a run of damaged operations delays the other requests. */
static constexpr int MAX_QUARANTINES_PER_BATCH = 16;

static bool has_data_error(struct ledger *ledger)
{
    return batch_get_db(&ledger->batch)->is_data_error;
}

static bool is_call(const struct task *task)
{
    return CONTAINER_OF(task, struct ledger_request, done)->kind == &call_kind;
}

bool isolation_separates_calls(const struct ledger *ledger)
{
    int64_t last_error_ms = ledger->isolation.last_error_ms;
    return last_error_ms && clock_monotonic_ms() - last_error_ms < CALL_SEPARATION_MS;
}

bool isolation_is_required(const struct ledger *ledger, const struct request_list *requests)
{
    const struct isolation_state *state = &ledger->isolation;
    if (!state->last_error_ms)
        return false;
    int64_t now_ms = clock_monotonic_ms();
    if ((state->deferred.first || state->are_claims_failing) && now_ms >= state->retry_at_ms)
        return true;
    for (const struct task *task = requests->first; task; task = task->next)
        if (is_call(task))
            return isolation_separates_calls(ledger);
    return false;
}

bool isolation_blocks_claims(const struct ledger *ledger)
{
    const struct isolation_state *state = &ledger->isolation;
    return state->deferred_count >= MAX_DEFERRED_COUNT ||
           (state->are_claims_failing && !state->is_active);
}

static void log_failure(struct ledger *ledger, const char *consequence, const struct error *error)
{
    struct isolation_state *state = &ledger->isolation;
    int64_t now_ms = clock_monotonic_ms();
    if (!ledger->options.serving ||
        (state->last_warning_ms && now_ms - state->last_warning_ms < WARNING_INTERVAL_MS))
        return;
    state->last_warning_ms = now_ms;
    log_warning("%s: %s. If this recurs, the ledger is damaged: run `sendonce backup`, and restore "
                "that file",
                consequence, error->text);
}

static bool commit_step(struct ledger *ledger, void (*step)(struct batch *batch, void *argument),
                        void *argument, struct error *error)
{
    ledger->isolation.is_active = true;
    bool committed = batch_run(&ledger->batch, step, argument, error);
    ledger->isolation.is_active = false;
    if (!committed && has_data_error(ledger))
        ledger->isolation.last_error_ms = clock_monotonic_ms();
    return committed;
}

bool isolation_run_step(struct ledger *ledger, void (*step)(struct batch *batch, void *argument),
                        void *argument, struct error *error)
{
    while (!commit_step(ledger, step, argument, error))
        if (!ledger_repair_if_corrupt(ledger) && !quarantine_suspect(&ledger->batch))
            return false;
    return true;
}

static void apply_group(struct batch *batch, void *group)
{
    writer_apply_requests(batch, group);
}

static void apply_claims(struct batch *batch, void *)
{
    claims_apply(batch);
}

/* Removes up to `max_count` requests from the front of `requests`. A call is a group by itself,
 * since its step cannot run twice. */
static size_t take_group(struct request_list *requests, size_t max_count,
                         struct request_list *group)
{
    size_t count = 0;
    for (; count < max_count && requests->first; count++) {
        if (count && (is_call(requests->first) || is_call(group->first)))
            break;
        request_list_append(group, request_list_pop(requests));
    }
    return count;
}

/* Moves all of `front` to the front of `list`. */
static void prepend_requests(struct request_list *list, struct request_list *front)
{
    for (struct ledger_request *request; (request = request_list_pop(list));)
        request_list_append(front, request);
    *list = *front;
    *front = (struct request_list){};
}

/* `group` is one request. It stays in `group` if it should run again now. */
static void handle_failed_request(struct ledger *ledger, struct request_list *group,
                                  const struct error *error)
{
    struct ledger_request *request = CONTAINER_OF(group->first, struct ledger_request, done);
    if (quarantine_suspect(&ledger->batch) && request->kind != &call_kind)
        return;
    enum request_recovery recovery =
        request->kind->recover ? request->kind->recover(request, error) : REQUEST_FAIL;
    if (recovery == REQUEST_RETRY_LATER) {
        request_list_append(&ledger->isolation.deferred, request_list_pop(group));
        ledger->isolation.deferred_count++;
    } else if (recovery == REQUEST_FAIL) {
        log_failure(ledger, "a request failed, and the rest of its batch was committed", error);
        writer_finish_requests(ledger, group, false, false);
    }
}

static bool run_requests(struct ledger *ledger, struct request_list *requests, struct error *error)
{
    for (size_t max_count = SIZE_MAX; requests->first;) {
        struct request_list group = {};
        size_t count = take_group(requests, max_count, &group);
        if (commit_step(ledger, apply_group, &group, error)) {
            writer_finish_requests(ledger, &group, true, false);
            max_count = 2 * count;
            continue;
        }
        bool is_data_error = has_data_error(ledger);
        writer_roll_back_requests(ledger, &group);
        if (is_data_error && count == 1 && group.first)
            handle_failed_request(ledger, &group, error);
        else if (is_data_error && count == 1)
            (void)quarantine_suspect(&ledger->batch);
        prepend_requests(requests, &group);
        if (!is_data_error)
            return false;
        max_count = (count + 1) / 2;
    }
    return true;
}

static bool run_claims(struct ledger *ledger, struct error *error)
{
    struct isolation_state *state = &ledger->isolation;
    for (int i = 0; i < MAX_QUARANTINES_PER_BATCH; i++) {
        bool committed = commit_step(ledger, apply_claims, nullptr, error);
        claims_finish(ledger, committed);
        state->are_claims_failing = !committed && has_data_error(ledger);
        if (!state->are_claims_failing)
            return committed;
        if (!quarantine_suspect(&ledger->batch)) {
            log_failure(ledger, "cannot claim mail from the queue", error);
            ledger->claims.next_due = INT64_MAX;
            return true;
        }
    }
    state->are_claims_failing = false;
    ledger->claims.next_due = clock_monotonic_ms();
    return true;
}

static void resume_deferred(struct isolation_state *state, struct request_list *requests)
{
    prepend_requests(requests, &state->deferred);
    state->deferred_count = 0;
}

bool isolation_run_batch(struct ledger *ledger, struct request_list *requests, struct error *error)
{
    struct isolation_state *state = &ledger->isolation;
    /* If an empty batch fails, no request is the cause. */
    if (!isolation_run_step(ledger, nullptr, nullptr, error))
        return false;
    int64_t started_ms = clock_monotonic_ms();
    bool is_retry = started_ms >= state->retry_at_ms;
    if (is_retry)
        resume_deferred(state, requests);
    bool committed = run_requests(ledger, requests, error) && run_claims(ledger, error);
    if (is_retry) {
        int64_t now_ms = clock_monotonic_ms();
        state->retry_at_ms =
            now_ms + RETRY_INTERVAL_MS + RETRY_DELAY_FACTOR * (now_ms - started_ms);
    }
    return committed;
}

void isolation_stop(struct ledger *ledger)
{
    struct request_list requests = {};
    resume_deferred(&ledger->isolation, &requests);
    (void)run_requests(ledger, &requests, &(struct error){});
    resume_deferred(&ledger->isolation, &requests);
    writer_finish_requests(ledger, &requests, false, false);
}
