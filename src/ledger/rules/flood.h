/* Counts each client's mail to each recipient, and records the counts that exceed a threshold. */
#pragma once

#include <sendonce/policy/policy.h>
#include <sendonce/policy/window_counter.h>

#include "../batch.h"

static constexpr int FLOOD_CACHE_SIZE = 64;

/* Only the writer thread accesses it. */
struct flood_state {
    struct window_counter counter;
    int64_t last_operation; /* `counter` includes every operation up to this number. */
    /* Except for those above `gap_after` up to `gap_last`, which were not yet committed. */
    int64_t gap_after;
    int64_t gap_last;
    bool is_prefetched;    /* The last concurrent batch left that gap, and must not wait for it. */
    int64_t loaded_period; /* `counter` is complete for periods up to this. Zero if not loaded. */
    int failed_load_count; /* Consecutive loads that could not read the ledger. */
    /* A direct-mapped cache of `floods` rows, which saves a query for each excess message. */
    struct {
        int64_t counter_digest;
        int64_t expires;
    } ongoing[FLOOD_CACHE_SIZE];
};

/* One client's counter for one address. */
struct recipient_counter {
    const char *client;
    const char *address;
    int64_t rule; /* The rule that set `threshold`, or 0. Each rule has its own counters. */
    struct rate threshold;
    bool is_limit; /* Mail above `threshold` is held. */
};

int64_t flood_compute_digest(const struct batch *batch, const struct recipient_counter *counter);
/* In a concurrent batch, queues a query for the recipients that other relays have counted. Call it
 * after the metadata's query. */
struct db_rows flood_query_recipients(struct batch *batch);
/* Counts those `rows`. `first_number` is the batch's first reserved operation number, or 0. */
void flood_load_prefetched(struct batch *batch, struct db_rows rows, int64_t first_number);
/* Returns the number of unexpired messages that all relays have counted under `counter_digest`. */
int64_t flood_get_count(struct batch *batch, int64_t counter_digest, int64_t period);
/* Marks the operation that was just stored as loaded, so that its rows are not read back. */
void flood_skip_operation(struct batch *batch);
/* Counts a recipient of that operation. Call flood_get_count() before the operation is stored. */
void flood_count_recipient(struct batch *batch, int64_t counter_digest, int64_t expires);
/* Returns true if the previous message above the threshold was within one period. */
bool flood_is_ongoing(struct batch *batch, const struct recipient_counter *counter);
/* Records one message above the threshold. The first of a flood also writes an audit event. */
void flood_record_excess(struct batch *batch, const struct recipient_counter *counter,
                         bool is_ongoing);
/* Discards the counts in memory, which are reloaded on demand. Call it after a rollback. */
void flood_state_reset(struct flood_state *state);

void floods_delete_expired(struct batch *batch);
void floods_erase_address(struct batch *batch, const char *address);
