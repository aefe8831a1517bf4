/* Assigns due mail to delivery. The queue has two partitions for each upstream and client, one for
 * delayed retries and one for other mail. A claim takes from the partitions evenly, and successive
 * claims rotate among the senders within one, so that no backlog starves other mail. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include <xxhash.h>

#include <sendonce/base/array.h>
#include <sendonce/base/memory.h>

#include "../ledger_state.h"
#include "../operation/body.h"
#include "../operation/rows.h"
#include "enqueue.h"
#include "outcome.h"
#include "quarantine.h"
#include "rates.h"

/* The due rows of one partition, up to a limit. */
#define DUE_ROWS(lanes, order)                                                                     \
    "SELECT operation, relay, tries, waited, due, lane FROM queue"                                 \
    " WHERE " IS_UNCLAIMED                                                                         \
    " AND upstream = ?1 AND client = ?2 AND resend = ?3 AND due <= ?4 AND " lanes                  \
    " ORDER BY " order " LIMIT ?5" POSTGRESQL_ONLY(" FOR UPDATE SKIP LOCKED")

/* A list with a revision has only its first row here. recipient_cache_load() supplies the others.
 */
#define JOIN_OPERATIONS(rows)                                                                      \
    "SELECT " OPERATION_COLUMNS ", q.tries, q.waited, b.bytes, q.due, q.lane FROM (" rows ") AS q" \
    " LEFT JOIN operations AS o ON o.number = q.operation"                                         \
    " LEFT JOIN recipients AS r ON r.operation = o.number"                                         \
    " AND r.position <= CASE WHEN o.revision IS NULL THEN 2147483647 ELSE 0 END"                   \
    " LEFT JOIN bodies AS b ON b.operation = q.operation AND r.position = 0"                       \
    " ORDER BY q.due, q.operation, r.position"

#define SCAN_QUERIES(lanes, order) DUE_ROWS(lanes, order), JOIN_OPERATIONS(DUE_ROWS(lanes, order))

/* An order in which to read a partition. It reads the lanes above ?6, up to ?7. */
struct lane_scan {
    const char *rows_sql;
    const char *operations_sql;
    int64_t initial_cursor;
};

static const struct lane_scan retry_scan = {
    SCAN_QUERIES("lane > ?6 AND lane = ?7", "due, operation"), RETRY_LANE};
static const struct lane_scan forward_scan = {
    SCAN_QUERIES("lane > ?6 AND lane <= ?7", "lane, due, operation"), RETRY_LANE};
static const struct lane_scan probe_scan = {
    SCAN_QUERIES("lane > ?6 AND lane <= ?7", "lane DESC, due DESC, operation DESC"), INT64_MAX};

struct lane_range {
    int64_t after;
    int64_t last;
};

/* The state of filling one claim. */
struct claim_context {
    struct batch *batch;
    struct claim *claim;
    const struct lane_scan *scan; /* For the current partition. */
    int64_t *saved_cursor;        /* nullptr for the retry lane. */
    int64_t cursor;
    struct lane_range ranges[LANE_RANGE_COUNT];
    int range_count;
};

/* `due` is on the ledger's clock. */
static void schedule_wakeup(struct batch *batch, int64_t due)
{
    int64_t monotonic_ms = batch->started_ms + (due - batch_get_time(batch));
    if (monotonic_ms < batch->ledger->claims.next_due)
        batch->ledger->claims.next_due = monotonic_ms;
}

/* Returns how many of `requested_count` messages the rate allows now. */
static size_t limit_to_rate(struct batch *batch, struct rate_limiter limiter,
                            size_t requested_count)
{
    int64_t allowance = rate_limiter_get_allowance(limiter, rates_get_time_us(batch));
    if (!allowance)
        schedule_wakeup(batch, rate_limiter_get_next_time(limiter) / 1000 + 1);
    return allowance < (int64_t)requested_count ? (size_t)allowance : requested_count;
}

/* A resend is safe only to exactly the recipients that had the key, while the key is remembered. */
static bool prepare_resend(struct batch *batch, struct job *job)
{
    struct unknown_attempt unknown;
    char *positions = format_target_positions(job, false);
    bool safe = unknown_attempt_load(batch, job->operation->number, job->resend_of, &unknown) &&
                strcmp(positions, unknown.positions) == 0 &&
                batch_get_time(batch) < unknown.resend_until;
    job->resend_until = unknown.resend_until;
    job->resend_scope = unknown.idempotency_scope;
    job->resend_deadline = batch->started_ms + (unknown.resend_until - batch_get_time(batch));
    free(positions);
    unknown_attempt_destroy(&unknown);
    return safe;
}

static void assign_job(struct claim_context *context, struct job *job)
{
    struct batch *batch = context->batch;
    if (!job->target_count || (job->resend_of && !prepare_resend(batch, job))) {
        job->cannot_resend = true;
        job->reply = string_copy("it is no longer safe to resend under the same key");
        outcome_record(batch, job, 0);
        job_free(&job);
        schedule_wakeup(batch, batch_get_time(batch));
        return;
    }
    db_write(batch_get_db(batch), DB_BULK "UPDATE queue SET relay = ?2 WHERE operation = ?1",
             DB_NUMBER(job->operation->number), DB_NUMBER(batch->relay));
    if (job->operation->body.file[0] && batch_get_db(batch)->shared)
        job->operation->body.download_from = batch->ledger;
    claim_add_job(batch, context->claim, job);
}

/* Returns the time since `due`, or since the end of a pause that may have delayed it. */
static int64_t compute_overdue_time(struct batch *batch, const struct queue_partition *partition,
                                    int64_t due)
{
    struct ledger *ledger = batch->ledger;
    if (ledger_has_condition(ledger, SCOPE_UPSTREAM, partition->upstream, CONDITION_SUSPENDED))
        return 0;
    return batch_get_time(batch) -
           (due > ledger->conditions.resumed_at ? due : ledger->conditions.resumed_at);
}

/* `sql` is a query of `context->scan`. */
static struct db_rows query_due_rows(const struct claim_context *context, const char *sql,
                                     const struct queue_partition *partition, int range,
                                     size_t max_count)
{
    struct batch *batch = context->batch;
    const struct db_value values[] = {
        DB_TEXT(partition->upstream),
        DB_TEXT(partition->client),
        DB_NUMBER(partition->resend),
        DB_NUMBER(batch_get_time(batch)),
        DB_NUMBER(max_count),
        DB_NUMBER(context->ranges[range].after),
        DB_NUMBER(context->ranges[range].last),
        {},
    };
    return partition->prefetched_for ? db_query_async_values(batch_get_db(batch), sql, values)
                                     : db_query_values(batch_get_db(batch), sql, values);
}

/* Reads the due operations one at a time, since a failure of the join does not tell which is
 * damaged. */
static void check_due_operations(const struct claim_context *context,
                                 const struct queue_partition *partition, int range,
                                 size_t max_count)
{
    struct batch *batch = context->batch;
    struct db_rows rows =
        query_due_rows(context, context->scan->rows_sql, partition, range, max_count);
    while (db_next(&rows)) {
        quarantine_set_suspect(batch, db_get_integer(&rows, 0), 0);
        quarantine_check_operation(batch, db_get_integer(&rows, 0));
        quarantine_set_suspect(batch, 0, 0);
    }
}

/* Claims up to `max_count` operations of one range, advances the cursor, and returns how many. */
static size_t claim_from_range(struct claim_context *context, struct queue_partition *partition,
                               int range, size_t max_count)
{
    struct claimed_row {
        struct operation *operation;
        int tries;
        int64_t waited;
        int64_t due;
    } *claimed = memory_allocate(max_count, sizeof *claimed);
    size_t count = 0;
    struct db *db = batch_get_db(context->batch);
    if (context->batch->ledger->isolation.is_active)
        check_due_operations(context, partition, range, max_count);
    struct db_rows rows =
        partition->prefetched_for
            ? partition->prefetched_rows[range]
            : query_due_rows(context, context->scan->operations_sql, partition, range, max_count);
    partition->prefetched_rows[range] = (struct db_rows){};
    while (db_next(&rows)) {
        if (!operation_row_has_recipient(&rows)) {
            operation_check_complete(db, nullptr);
        } else if (count && claimed[count - 1].operation->number == db_get_integer(&rows, 0)) {
            operation_read_row(&rows, claimed[count - 1].operation);
        } else if (count < max_count) {
            struct operation *operation = operation_read_row(&rows, nullptr);
            body_from_row(&operation->body, db_get_blob(&rows, OPERATION_COLUMN_COUNT + 2));
            claimed[count++] =
                (struct claimed_row){operation, (int)db_get_integer(&rows, OPERATION_COLUMN_COUNT),
                                     db_get_integer(&rows, OPERATION_COLUMN_COUNT + 1),
                                     db_get_integer(&rows, OPERATION_COLUMN_COUNT + 3)};
            int64_t lane = db_get_integer(&rows, OPERATION_COLUMN_COUNT + 4);
            if (context->scan == &probe_scan ? lane < context->cursor : lane > context->cursor)
                context->cursor = lane;
        }
    }

    for (size_t i = 0; i < count; i++) {
        recipient_cache_load(context->batch, claimed[i].operation);
        operation_read_end(claimed[i].operation);
        operation_check_complete(db, claimed[i].operation);
        struct job *job = job_new(claimed[i].operation, partition->upstream);
        job->tries = claimed[i].tries;
        job->due = claimed[i].due;
        job->waited_ms = claimed[i].waited;
        job->overdue_ms =
            job->tries ? compute_overdue_time(context->batch, partition, claimed[i].due) : 0;
        assign_job(context, job);
    }
    free(claimed);
    return count;
}

static int64_t *find_or_add_cursor(const struct claim_context *context,
                                   const struct queue_partition *partition)
{
    struct claim_state *claims = &context->batch->ledger->claims;
    uint64_t hash = 2 * (uint64_t)partition->resend + context->claim->is_probe;
    hash = XXH3_64bits_withSeed(partition->upstream, strlen(partition->upstream), hash);
    hash = XXH3_64bits_withSeed(partition->client, strlen(partition->client), hash);
    size_t index = 0;
    while (index < claims->cursors.count && claims->cursors.items[index].partition_hash != hash)
        index++;
    if (index == claims->cursors.count)
        array_push(&claims->cursors, (struct lane_cursor){hash, context->scan->initial_cursor});
    return &claims->cursors.items[index].lane;
}

/* Starts after the sender that the previous claim ended with, so there is a second range only if
 * there is a backlog. */
static void plan_scan(struct claim_context *context, const struct queue_partition *partition)
{
    if (partition->is_retry_lane) {
        context->scan = &retry_scan;
        context->saved_cursor = nullptr;
        context->ranges[0] = (struct lane_range){RETRY_LANE - 1, RETRY_LANE};
        context->range_count = 1;
        return;
    }
    bool is_probe = context->claim->is_probe;
    context->scan = is_probe ? &probe_scan : &forward_scan;
    context->saved_cursor = find_or_add_cursor(context, partition);
    int64_t boundary = *context->saved_cursor - is_probe;
    context->ranges[is_probe] = (struct lane_range){boundary, INT64_MAX};
    context->ranges[!is_probe] = (struct lane_range){RETRY_LANE, boundary};
    context->range_count = *context->saved_cursor == context->scan->initial_cursor ? 1 : 2;
}

static size_t claim_from_partition(struct claim_context *context, struct queue_partition *partition,
                                   size_t max_count)
{
    plan_scan(context, partition);
    size_t count = 0;
    for (int range = 0; range < context->range_count && count < max_count; range++) {
        context->cursor = context->scan->initial_cursor;
        count += claim_from_range(context, partition, range, max_count - count);
    }
    partition->is_drained = count < max_count;
    if (context->saved_cursor)
        *context->saved_cursor =
            partition->is_drained ? context->scan->initial_cursor : context->cursor;
    return count;
}

static size_t claim_within_rate(struct claim_context *context, struct queue_partition *partition,
                                size_t max_count)
{
    struct batch *batch = context->batch;
    struct rate_limiter limiter = rates_load_for_client(batch, context->claim, partition->client);
    max_count = limit_to_rate(batch, limiter, max_count);
    if (!max_count) {
        rates_set_throttled(batch, partition->client, true);
        return 0;
    }
    size_t count = claim_from_partition(context, partition, max_count);
    if (!context->claim->is_probe)
        rates_consume(batch, SCOPE_CLIENT, partition->client, limiter, count);
    return count;
}

/* Returns how many recipients the next transaction of each claimed job can have, in total. */
static size_t count_recipients(const struct claim *claim)
{
    size_t count = 0;
    for (const struct job *job = claim->jobs; job; job = job->next)
        count += job->target_count < claim->rate_recipient_limit ? job->target_count
                                                                 : claim->rate_recipient_limit;
    return count;
}

struct ready_partitions {
    struct queue_partition **items;
    size_t count;
    size_t capacity;
};

/* Returns the partitions that have due mail for `claim`. */
static struct ready_partitions list_ready_partitions(struct batch *batch, const struct claim *claim)
{
    const struct claim_state *claims = &batch->ledger->claims;
    struct ready_partitions ready = {};
    if (!claim_get_capacity(batch->ledger, claim))
        return ready;
    for (size_t i = 0; i < claims->partitions.count; i++) {
        struct queue_partition *partition = &claims->partitions.items[i];
        if (!claim_can_serve(batch->ledger, claim, partition))
            continue;
        if (partition->due > batch_get_time(batch))
            schedule_wakeup(batch, partition->due);
        else if (!partition->prefetched_for || partition->prefetched_for == claim)
            array_push(&ready, partition);
    }
    return ready;
}

static struct queue_partition *
get_ready_partition(const struct batch *batch, const struct ready_partitions *ready, size_t index)
{
    return ready->items[(batch->ledger->claims.rotation + index) % ready->count];
}

static size_t compute_share(size_t job_count, size_t partition_count)
{
    return (job_count + partition_count - 1) / partition_count;
}

/* A rate, or the checks before a resend, must be read under the write lock. */
static bool can_prefetch(const struct batch *batch, const struct claim *claim,
                         const struct queue_partition *partition)
{
    return batch->reader->db->is_concurrent && !claim->rate.count && !partition->resend &&
           !rates_find_for_client(claim, partition->client).count;
}

static void prefetch_claim(struct batch *batch, struct claim *claim)
{
    struct claim_context context = {.batch = batch, .claim = claim};
    struct ready_partitions ready = list_ready_partitions(batch, claim);
    size_t remaining_count = claim->requested_count;
    for (size_t i = 0; i < ready.count && remaining_count; i++) {
        struct queue_partition *partition = get_ready_partition(batch, &ready, i);
        size_t share = compute_share(remaining_count, ready.count - i);
        remaining_count -= share;
        if (!can_prefetch(batch, claim, partition))
            continue;
        partition->prefetched_for = claim;
        partition->prefetched_share = share;
        plan_scan(&context, partition);
        for (int range = 0; range < context.range_count; range++)
            partition->prefetched_rows[range] =
                query_due_rows(&context, context.scan->operations_sql, partition, range, share);
    }
    array_destroy(&ready);
}

static void fill_claim(struct batch *batch, struct claim *claim)
{
    struct claim_context context = {.batch = batch, .claim = claim};
    struct ready_partitions ready = list_ready_partitions(batch, claim);
    if (!ready.count)
        return;
    struct rate_limiter limiter = rates_load_for_upstream(batch, claim);
    size_t requested_count =
        limit_to_rate(batch, limiter, claim_get_capacity(batch->ledger, claim));
    size_t claimed = 0;
    for (size_t i = 0; i < ready.count && claimed < requested_count; i++) {
        struct queue_partition *partition = get_ready_partition(batch, &ready, i);
        size_t remaining_count = requested_count - claimed;
        if (partition->prefetched_for)
            claimed += claim_within_rate(&context, partition,
                                         MIN(partition->prefetched_share, remaining_count));
        else if (!can_prefetch(batch, claim, partition))
            claimed += claim_within_rate(&context, partition,
                                         compute_share(remaining_count, ready.count - i));
    }
    if (!claim->is_probe)
        rates_consume(batch, SCOPE_UPSTREAM, claim->upstream, limiter,
                      claim->rate_recipient_limit ? count_recipients(claim) : claimed);
    array_destroy(&ready);
}

static void set_partitions(struct claim_state *claims, struct queue_partitions partitions)
{
    claims->partitions = partitions;
    if (partitions.count > 1)
        random_fill(&claims->rotation, sizeof claims->rotation);
}

struct db_rows claims_query_partitions(struct batch *batch)
{
    return claims_are_enabled(batch->ledger) ? partitions_query(batch_get_db(batch))
                                             : (struct db_rows){};
}

void claims_prefetch(struct batch *batch, struct db_rows partition_rows)
{
    struct claim_state *claims = &batch->ledger->claims;
    claims->earliest_due = INT64_MAX;
    set_partitions(claims, partitions_read(partition_rows));
    for (struct task *task = claims->waiting.first; task; task = task->next)
        prefetch_claim(batch, claim_from_task(task));
}

void claims_note_queued(struct batch *batch, int64_t due)
{
    batch->ledger->claims.earliest_due = MIN(batch->ledger->claims.earliest_due, due);
}

/* Fills the claims that have no jobs. Returns true if they left no due mail in the queue. */
static bool claim_queued_mail(struct batch *batch)
{
    struct claim_state *claims = &batch->ledger->claims;
    if (!batch_get_db(batch)->is_concurrent)
        set_partitions(claims, partitions_find(batch_get_db(batch)));
    rates_end_idle_throttle(batch, claim_from_task(claims->waiting.first), &claims->partitions);
    for (struct task *task = claims->waiting.first; task; task = task->next)
        if (!claim_from_task(task)->jobs)
            fill_claim(batch, claim_from_task(task));
    bool is_drained = partitions_are_drained(&claims->partitions, batch_get_time(batch));
    partitions_destroy(&claims->partitions);
    return is_drained;
}

void claims_apply(struct batch *batch)
{
    struct claim_state *claims = &batch->ledger->claims;
    claims->next_due = INT64_MAX;
    bool is_enabled = claims_are_enabled(batch->ledger);
    bool has_unclaimed = queue_insert_new_operations(batch, is_enabled && claim_queued_mail(batch));
    if (!is_enabled)
        return;
    if (!batch_get_db(batch)->is_concurrent && has_unclaimed)
        claim_queued_mail(batch);
    else if (batch_get_db(batch)->is_concurrent && claims->earliest_due < INT64_MAX)
        schedule_wakeup(batch, claims->earliest_due);
}
