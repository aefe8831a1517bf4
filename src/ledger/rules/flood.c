/* Recipient counters, and the `floods` table.
 *
 * An index by recipient would cost every message a random write. Instead each counted recipient's
 * row stores its counter's digest and an expiry time, and the writer aggregates those rows in
 * memory. It reads them in primary key order: the recent ones before its first count, and after
 * that only those that other relays have added. */
#include "flood.h"

#include <endian.h>

#include <sys/param.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/json_writer.h>
#include <sendonce/base/log.h>
#include <sendonce/ledger/rules.h>

#include "../audit/append.h"
#include "../ledger_state.h"

static constexpr int OPERATIONS_PER_PAGE = 1024;
static constexpr int MAX_FAILED_LOADS = 3;
static constexpr int64_t DISPLAY_DURATION_MS = DAY;

#define DISPLAYED_FLOODS "FROM floods WHERE updated > ?1 AND ?2 IN ('', client)"
#define EXPIRED_FLOODS "FROM floods WHERE updated <= ?1 AND expires <= ?2"

int64_t flood_compute_digest(const struct batch *batch, const struct recipient_counter *counter)
{
    const uint64_t scope[] = {htobe64((uint64_t)counter->rule),
                              htobe64((uint64_t)counter->threshold.period)};
    return compute_keyed_digest(batch->reader, "counter", span_from_string(counter->client),
                                (struct span){(const char *)scope, sizeof scope}, counter->address);
}

void flood_state_reset(struct flood_state *state)
{
    window_counter_destroy(&state->counter);
    *state = (struct flood_state){.failed_load_count = state->failed_load_count};
}

static bool has_gap(const struct flood_state *state)
{
    return state->gap_after < state->gap_last;
}

/* Returns the number up to which all operations are counted. */
static int64_t get_counted_prefix(const struct flood_state *state)
{
    return has_gap(state) ? state->gap_after : state->last_operation;
}

static bool is_counted(const struct flood_state *state, int64_t operation)
{
    return operation <= state->last_operation &&
           (operation <= state->gap_after || operation > state->gap_last);
}

#define PAGE_QUERY                                                                                 \
    "SELECT counter_mark, counted_until, changed, operation FROM recipients"                       \
    " WHERE operation > ?1 AND operation <= ?2"

/* Counts the recipients in `rows` of the operations up to `last`. Returns false if all of them
 * arrived more than `loaded_period` ago, in which case all older operations did too. */
static bool count_page(struct batch *batch, struct db_rows rows, int64_t last)
{
    struct flood_state *state = &batch->ledger->floods;
    bool is_empty = true;
    bool has_recent_row = false;
    while (db_next(&rows)) {
        int64_t counter_digest = db_get_integer(&rows, 0);
        int64_t expires = db_get_integer(&rows, 1);
        int64_t operation = db_get_integer(&rows, 3);
        if (counter_digest && expires > batch_get_time(batch) && operation <= last &&
            !is_counted(state, operation))
            window_counter_add(&state->counter, counter_digest, expires);
        is_empty = false;
        has_recent_row |= db_get_integer(&rows, 2) >= batch_get_time(batch) - state->loaded_period;
    }
    return is_empty || has_recent_row;
}

struct db_rows flood_query_recipients(struct batch *batch)
{
    const struct flood_state *state = &batch->ledger->floods;
    if (!batch_get_db(batch)->is_concurrent || !state->loaded_period)
        return (struct db_rows){};
    int64_t after = get_counted_prefix(state);
    return db_query_async(batch_get_db(batch), PAGE_QUERY, DB_NUMBER(after),
                          DB_NUMBER(after + OPERATIONS_PER_PAGE));
}

void flood_load_prefetched(struct batch *batch, struct db_rows rows, int64_t first_number)
{
    struct flood_state *state = &batch->ledger->floods;
    int64_t newest = batch->reader->metadata.operation;
    state->is_prefetched = rows.handle && !batch_get_db(batch)->failed && first_number > newest &&
                           newest <= get_counted_prefix(state) + OPERATIONS_PER_PAGE;
    if (!state->is_prefetched) {
        db_finish(&rows);
        return;
    }
    count_page(batch, rows, newest);
    state->gap_after = newest;
    state->gap_last = state->last_operation = first_number - 1;
}

/* Counts the operations that are not yet counted, newest first and at most the counter's capacity.
 */
static void load_new_operations(struct batch *batch)
{
    struct flood_state *state = &batch->ledger->floods;
    int64_t newest = batch->reader->metadata.operation;
    int64_t oldest = MAX(newest - (int64_t)WINDOW_COUNTER_CAPACITY, get_counted_prefix(state));
    if (batch_get_db(batch)->failed)
        return;
    /* An unreadable old row must not fail every submission. */
    if (state->failed_load_count >= MAX_FAILED_LOADS) {
        log_warning(
            "cannot read recent recipients, so the counts for recipient_limit restart at 0");
        oldest = newest;
    }
    for (int64_t last = newest; last > oldest; last -= OPERATIONS_PER_PAGE) {
        int64_t after = last - OPERATIONS_PER_PAGE > oldest ? last - OPERATIONS_PER_PAGE : oldest;
        struct db_rows rows =
            db_query(batch_get_db(batch), PAGE_QUERY, DB_NUMBER(after), DB_NUMBER(last));
        if (!count_page(batch, rows, last))
            break;
    }
    state->gap_after = state->gap_last = state->last_operation = newest;
    state->failed_load_count = batch_get_db(batch)->failed ? state->failed_load_count + 1 : 0;
}

int64_t flood_get_count(struct batch *batch, int64_t counter_digest, int64_t period)
{
    struct flood_state *state = &batch->ledger->floods;
    if (period > state->loaded_period) {
        flood_state_reset(state);
        state->loaded_period = period;
    }
    bool is_prefetched = state->is_prefetched && batch_get_db(batch)->is_concurrent;
    if (state->last_operation < batch->reader->metadata.operation ||
        (has_gap(state) && !is_prefetched))
        load_new_operations(batch);
    return window_counter_get(&state->counter, counter_digest, batch_get_time(batch));
}

void flood_skip_operation(struct batch *batch)
{
    struct flood_state *state = &batch->ledger->floods;
    if (state->last_operation + 1 == batch->reader->metadata.operation)
        state->last_operation++;
}

void flood_count_recipient(struct batch *batch, int64_t counter_digest, int64_t expires)
{
    window_counter_add(&batch->ledger->floods.counter, counter_digest, expires);
}

static void log_flood(struct batch *batch, const struct recipient_counter *counter,
                      const char *threshold)
{
    struct buffer *detail = audit_begin_event(batch, AUDIT_FLOOD, nullptr, RELAY_ACTOR);
    audit_add_logged_field(batch, "client", counter->client);
    audit_add_logged_field(batch, "threshold", threshold);
    audit_add_logged_integer(batch, "rule", counter->rule);
    json_write_string(detail, "address", counter->address);
    json_write_boolean(detail, "held", counter->is_limit);
    audit_end_event(batch);
}

static size_t get_cache_index(int64_t counter_digest)
{
    return ((uint64_t)counter_digest >> 1) % FLOOD_CACHE_SIZE;
}

bool flood_is_ongoing(struct batch *batch, const struct recipient_counter *counter)
{
    int64_t counter_digest = flood_compute_digest(batch, counter);
    auto entry = &batch->ledger->floods.ongoing[get_cache_index(counter_digest)];
    int64_t now = batch_get_time(batch);
    return (entry->counter_digest == counter_digest && entry->expires > now) ||
           db_query_number(batch_get_db(batch),
                           "SELECT expires FROM floods WHERE counter_mark = ?1",
                           DB_NUMBER(counter_digest)) > now;
}

void flood_record_excess(struct batch *batch, const struct recipient_counter *counter,
                         bool is_ongoing)
{
    struct db *db = batch_get_db(batch);
    int64_t counter_digest = flood_compute_digest(batch, counter);
    int64_t expires = batch_get_time(batch) + counter->threshold.period;
    auto entry = &batch->ledger->floods.ongoing[get_cache_index(counter_digest)];
    entry->counter_digest = counter_digest;
    entry->expires = expires;
    char threshold[RATE_TEXT_SIZE];
    rate_format(counter->threshold, threshold);
    if (!is_ongoing) {
        db_write(db, "DELETE FROM floods WHERE counter_mark = ?1", DB_NUMBER(counter_digest));
        log_flood(batch, counter, threshold);
    }
    db_write(db,
             "INSERT INTO floods VALUES (?1, ?2, ?3, ?4, ?5, 1, ?6, ?7, ?8)"
             " ON CONFLICT (counter_mark) DO UPDATE SET threshold = ?4, is_limit = ?5,"
             " excess = floods.excess + 1, updated = ?7, expires = ?8",
             DB_NUMBER(counter_digest), DB_TEXT(counter->client), DB_TEXT(counter->address),
             DB_TEXT(threshold), DB_NUMBER(counter->is_limit),
             DB_NUMBER(batch->reader->metadata.wall), DB_NUMBER(batch_get_time(batch)),
             DB_NUMBER(expires));
}

int64_t floods_for_each(struct ledger_reader *reader, const char *client, int64_t max_count,
                        void (*visit)(const struct flood *flood, void *context), void *context)
{
    struct db_value cutoff = DB_NUMBER(reader->metadata.clock - DISPLAY_DURATION_MS);
    struct db_rows rows = db_query(
        reader->db,
        "SELECT client, address, threshold, is_limit, excess, started, updated " DISPLAYED_FLOODS
        " ORDER BY excess DESC, counter_mark LIMIT ?3",
        cutoff, DB_CLIENT(client), DB_NUMBER(max_count));
    int64_t count = 0;
    for (; db_next(&rows); count++)
        visit(&(struct flood){db_get_text(&rows, 0), db_get_text(&rows, 1), db_get_text(&rows, 2),
                              db_get_integer(&rows, 3) != 0, db_get_integer(&rows, 4),
                              db_get_integer(&rows, 5),
                              reader_to_wall_time(reader, db_get_integer(&rows, 6))},
              context);
    return count < max_count ? count
                             : db_query_number(reader->db, "SELECT count(*) " DISPLAYED_FLOODS,
                                               cutoff, DB_CLIENT(client));
}

void floods_delete_expired(struct batch *batch)
{
    struct db_value now = DB_NUMBER(batch_get_time(batch));
    struct db_value cutoff = DB_NUMBER(batch_get_time(batch) - DISPLAY_DURATION_MS);
    if (db_query_number(batch_get_db(batch), "SELECT count(*) " EXPIRED_FLOODS, cutoff, now))
        db_write(batch_get_db(batch), "DELETE " EXPIRED_FLOODS, cutoff, now);
}

void floods_erase_address(struct batch *batch, const char *address)
{
    db_write(batch_get_db(batch), "DELETE FROM floods WHERE lower(address) = lower(?1)",
             DB_TEXT(address));
}
