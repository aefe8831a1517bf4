/* The writer thread: collects requests, commits them as one batch, and replies. */
#include "ledger_state.h"

#include <semaphore.h>
#include <sys/param.h>
#include <time.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/log.h>
#include <sendonce/base/memory.h>

#include "salvage/repair.h"
#include "shared_batch.h"

static constexpr int RETRY_DELAY_MS = 200;
static constexpr int MAX_TRIES_WHEN_STOPPING = 5;
/* Enough for a nearby peer to send its next message. */
static constexpr int ROUND_TRIP_US = 800;
/* The approximate event loop time for one connection between two of its requests. */
static constexpr int CONNECTION_COST_US = 40;

void request_list_append(struct request_list *list, struct ledger_request *request)
{
    request->done.next = nullptr;
    *(list->first ? &list->last->next : &list->first) = &request->done;
    list->last = &request->done;
}

struct ledger_request *request_list_pop(struct request_list *list)
{
    struct task *task = list->first;
    if (!task)
        return nullptr;
    list->first = task->next;
    return CONTAINER_OF(task, struct ledger_request, done);
}

void ledger_post(struct ledger *ledger, struct ledger_request *request,
                 const struct request_kind *kind)
{
    request->kind = kind;
    request->committed = false;
    pthread_mutex_lock(&ledger->writer.mutex);
    request_list_append(&ledger->writer.posted, request);
    ledger->writer.blocking_count += kind->blocks_connection;
    bool wake = ledger->writer.blocking_count >= ledger->writer.wake_threshold;
    pthread_mutex_unlock(&ledger->writer.mutex);
    if (wake)
        pthread_cond_signal(&ledger->writer.wake);
}

void ledger_wake_writer(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->writer.mutex);
    ledger->writer.wakeup_pending = true;
    pthread_cond_signal(&ledger->writer.wake);
    pthread_mutex_unlock(&ledger->writer.mutex);
}

static void send_replies(struct ledger *ledger)
{
    if (ledger->writer.replies.first)
        task_queue_post_chain(ledger->writer.reply_to, ledger->writer.replies.first,
                              ledger->writer.replies.last);
    ledger->writer.replies = (struct request_list){};
}

void ledger_reply(struct ledger *ledger, struct ledger_request *request)
{
    if (request->reply_to != ledger->writer.reply_to)
        send_replies(ledger);
    ledger->writer.reply_to = request->reply_to;
    request_list_append(&ledger->writer.replies, request);
}

struct ledger_call_request {
    struct ledger_request request;
    void (*step)(struct batch *batch, void *argument);
    void *argument;
    struct error *error;
    bool has_run;
    sem_t finished;
};

static void apply_call(struct batch *batch, struct ledger_request *request)
{
    struct ledger_call_request *call = CONTAINER_OF(request, struct ledger_call_request, request);
    call->has_run = true;
    call->step(batch, call->argument);
}

static void finish_call(struct ledger *ledger, struct ledger_request *request)
{
    struct ledger_call_request *call = CONTAINER_OF(request, struct ledger_call_request, request);
    if (!request->committed)
        error_set(call->error, "cannot write to the ledger: %s",
                  ledger->batch.reader->db->error.text);
    sem_post(&call->finished);
}

const struct request_kind call_kind = {.apply = apply_call, .finish = finish_call};

bool ledger_call(struct ledger *ledger, void (*step)(struct batch *batch, void *argument),
                 void *argument, struct error *error)
{
    struct ledger_call_request call = {.step = step, .argument = argument, .error = error};
    sem_init(&call.finished, 0, 0);
    ledger_post(ledger, &call.request, &call_kind);
    while (sem_wait(&call.finished) != 0)
        continue;
    sem_destroy(&call.finished);
    return call.request.committed;
}

/* Call it with the mutex held. Returns false once `deadline`, on clock_monotonic_us(), has passed.
 */
static bool wait_until(struct ledger *ledger, int64_t deadline)
{
    int64_t remaining_us = deadline - clock_monotonic_us();
    if (remaining_us <= 0)
        return false;
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + remaining_us * 1000;
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_clockwait(&ledger->writer.wake, &ledger->writer.mutex, CLOCK_MONOTONIC, &until);
    return true;
}

/* Measurements of the last batch. */
struct commit_timing {
    size_t answered;  /* Connections that it unblocked. */
    int64_t ended_us; /* Microseconds. */
    int64_t commit_time_us;

    /* The group commit delay after it. */
    size_t expected; /* It ends early once the next batch has this many blocking requests. */
    int64_t delay_end_us;
};

/* Returns the end of the group commit delay. Connections that were just answered will soon post
 * again, and would wait for two syncs if they missed the next batch. There is no delay if serving
 * them takes longer than a commit, since the commit then overlaps with the event loop's work. */
static int64_t compute_delay_end(const struct commit_timing *timing)
{
    int64_t service_time_us = (int64_t)timing->answered * CONNECTION_COST_US;
    if (service_time_us > timing->commit_time_us)
        return timing->ended_us;
    return timing->ended_us + MIN(2 * timing->commit_time_us, ROUND_TRIP_US + 2 * service_time_us);
}

/* Call it with the mutex held. Waits until `count` blocking requests are posted, or the group
 * commit delay ends. */
static void wait_for_connections(struct ledger *ledger, const struct commit_timing *timing,
                                 size_t count)
{
    ledger->writer.wake_threshold = count;
    while (ledger->writer.blocking_count < count && wait_until(ledger, timing->delay_end_us))
        continue;
    ledger->writer.wake_threshold = 0;
}

/* Call it with the mutex held. Moves the posted requests to `requests`. */
static void take_posted_requests(struct ledger *ledger, struct commit_timing *timing,
                                 struct request_list *requests)
{
    for (struct ledger_request *request; (request = request_list_pop(&ledger->writer.posted));)
        request_list_append(request->kind == &claim_kind ? &ledger->claims.waiting : requests,
                            request);
    timing->answered += ledger->writer.blocking_count;
    ledger->writer.blocking_count = 0;
}

/* Waits for requests and moves them to `requests`. Returns false if the ledger is closing. */
static bool collect_requests(struct ledger *ledger, struct commit_timing *timing,
                             struct request_list *requests)
{
    int64_t wake_at = timing->ended_us +
                      (ledger->writer.failing ? RETRY_DELAY_MS : relay_get_tick_ms(ledger)) * 1000;
    if (!ledger->writer.failing && ledger->claims.waiting.first &&
        ledger->claims.next_due < wake_at / 1000)
        wake_at = ledger->claims.next_due * 1000;

    pthread_mutex_lock(&ledger->writer.mutex);
    timing->delay_end_us = compute_delay_end(timing);
    timing->expected = ledger->writer.blocking_count + timing->answered;
    timing->answered = 0;
    /* A shared batch holds locks, so it begins only after the delay. */
    if (batch_get_db(&ledger->batch)->shared)
        wait_for_connections(ledger, timing, timing->expected);

    while (!ledger->writer.posted.first && !ledger->writer.wakeup_pending &&
           (!ledger->writer.stopping || ledger->writer.failing) && wait_until(ledger, wake_at))
        continue;
    take_posted_requests(ledger, timing, requests);
    ledger->writer.wakeup_pending = false;
    bool running = !ledger->writer.stopping;
    pthread_mutex_unlock(&ledger->writer.mutex);
    return running;
}

static void report_commit_result(struct ledger *ledger, bool committed, const struct error *error)
{
    if (!committed)
        disk_release_reserve(ledger);
    if (ledger->options.serving && !committed && !ledger->writer.failing)
        log_warning(
            "cannot write to the ledger: %s; deferring submissions (4xx) and suspending delivery",
            error->text);
    if (ledger->options.serving && committed && ledger->writer.failing)
        log_info("the ledger can be written again");
    ledger->writer.failing = !committed;
    disk_check_space(ledger);
}

static void reply_to_urgent(struct ledger *ledger, struct request_list *requests)
{
    struct request_list remaining = {};
    for (struct ledger_request *request; (request = request_list_pop(requests));) {
        request->committed = true;
        if (request->kind->urgent)
            ledger_reply(ledger, request);
        else
            request_list_append(&remaining, request);
    }
    *requests = remaining;
}

/* Applies the requests from `first` on, except calls. */
static void apply_repeatable_requests(struct batch *batch, struct task *first)
{
    for (struct task *task = first; task && !batch_get_db(batch)->failed; task = task->next) {
        struct ledger_request *request = CONTAINER_OF(task, struct ledger_request, done);
        if (request->kind != &call_kind)
            request->kind->apply(batch, request);
    }
}

/* Appends to `requests` those that are posted during the group commit delay, and applies them while
 * the event loop serves the other connections. */
static void apply_late_requests(struct ledger *ledger, struct commit_timing *timing,
                                struct request_list *requests)
{
    do {
        struct task *last = requests->first ? requests->last : nullptr;
        size_t missing_count = timing->expected - MIN(timing->answered, timing->expected);
        pthread_mutex_lock(&ledger->writer.mutex);
        wait_for_connections(ledger, timing, (missing_count + 3) / 4);
        take_posted_requests(ledger, timing, requests);
        pthread_mutex_unlock(&ledger->writer.mutex);
        apply_repeatable_requests(&ledger->batch, last ? last->next : requests->first);
    } while (timing->answered < timing->expected && clock_monotonic_us() < timing->delay_end_us);
}

static void apply_calls(struct batch *batch, const struct request_list *requests)
{
    struct db *db = batch_get_db(batch);
    struct task *first = requests->first;
    while (first && CONTAINER_OF(first, struct ledger_request, done)->kind != &call_kind)
        first = first->next;
    if (!first)
        return;

    /* A call cannot run twice, so it runs last, once the other steps are known to have succeeded.
     * A query makes PostgreSQL report the errors of pipelined writes. */
    if (db->shared && db->changed)
        db_query_number(db, "SELECT 0");
    for (struct task *task = first; task && !db->failed; task = task->next) {
        struct ledger_request *request = CONTAINER_OF(task, struct ledger_request, done);
        if (request->kind == &call_kind)
            request->kind->apply(batch, request);
    }
    /* It may have made mail due. */
    batch->ledger->claims.next_due = batch->started_ms;
}

void writer_apply_requests(struct batch *batch, const struct request_list *requests)
{
    apply_repeatable_requests(batch, requests->first);
    apply_calls(batch, requests);
}

void writer_roll_back_requests(struct ledger *ledger, struct request_list *requests)
{
    struct request_list remaining = {};
    for (struct ledger_request *request; (request = request_list_pop(requests));) {
        if (request->kind->roll_back)
            request->kind->roll_back(ledger, request);
        if (request->kind == &call_kind &&
            CONTAINER_OF(request, struct ledger_call_request, request)->has_run)
            finish_call(ledger, request);
        else
            request_list_append(&remaining, request);
    }
    *requests = remaining;
}

void writer_finish_requests(struct ledger *ledger, struct request_list *requests, bool committed,
                            bool keeps_persistent)
{
    if (committed)
        reply_to_urgent(ledger, requests);
    struct request_list retries = {};
    for (struct ledger_request *request; (request = request_list_pop(requests));) {
        request->committed = committed;
        if (!committed && request->kind->persistent && keeps_persistent)
            request_list_append(&retries, request);
        else if (request->kind->finish)
            request->kind->finish(ledger, request);
        else
            ledger_reply(ledger, request);
    }
    *requests = retries;
}

/* Commits `requests` and the claims in one transaction. With `is_retry`, that is an exclusive one
 * that waits for the database. */
static bool commit_batch(struct ledger *ledger, struct commit_timing *timing,
                         struct request_list *requests, bool is_retry, struct error *error)
{
    struct batch *batch = &ledger->batch;
    if (batch_get_db(batch)->shared)
        shared_batch_begin(batch, requests, is_retry);
    else
        batch_begin(batch);
    apply_repeatable_requests(batch, requests->first);
    if (!batch_get_db(batch)->shared && !isolation_separates_calls(ledger))
        apply_late_requests(ledger, timing, requests);
    claims_apply(batch);
    apply_calls(batch, requests);

    int64_t started = clock_monotonic_us();
    bool committed = batch_end(batch, error);
    timing->ended_us = clock_monotonic_us();
    if (committed && batch->reader->db->changed)
        timing->commit_time_us += (timing->ended_us - started - timing->commit_time_us) / 8;
    if (!committed) {
        writer_roll_back_requests(ledger, requests);
        claims_finish(ledger, false);
    }
    return committed;
}

/* Leaves in `requests` those that must be retried. */
static void run_batch(struct ledger *ledger, struct commit_timing *timing,
                      struct request_list *requests, bool is_last_try)
{
    struct db *db = batch_get_db(&ledger->batch);
    struct error error;
    (void)ledger_repair_if_corrupt(ledger);
    bool needs_isolation = isolation_is_required(ledger, requests);
    bool committed = !needs_isolation && commit_batch(ledger, timing, requests, false, &error);
    if (!needs_isolation && !committed && db->has_conflict)
        committed = commit_batch(ledger, timing, requests, true, &error);
    if (needs_isolation || (!committed && db->is_data_error)) {
        (void)ledger_repair_if_corrupt(ledger);
        committed = isolation_run_batch(ledger, requests, &error);
        timing->ended_us = clock_monotonic_us();
    }
    report_commit_result(ledger, committed, &error);
    writer_finish_requests(ledger, requests, committed, !is_last_try);
    claims_finish(ledger, committed);
    send_replies(ledger);
    db_run_maintenance(db);
}

static void leave_ledger(struct batch *batch, void *)
{
    relay_leave(batch);
}

void *ledger_run_writer(void *argument)
{
    struct ledger *ledger = argument;
    struct request_list requests = {};
    struct commit_timing timing = {.ended_us = clock_monotonic_us()};
    int tries_left = MAX_TRIES_WHEN_STOPPING;
    for (bool running = true; running || requests.first;) {
        running = collect_requests(ledger, &timing, &requests);
        run_batch(ledger, &timing, &requests, !running && --tries_left == 0);
    }

    isolation_stop(ledger);
    send_replies(ledger);
    (void)isolation_run_step(ledger, leave_ledger, nullptr, &(struct error){});
    return nullptr;
}
