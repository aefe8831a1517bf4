/* The partitions of the queue that have unclaimed mail. */
#pragma once

#include <sendonce/ledger/queue.h>

#include "../batch.h"

/* On PostgreSQL, this form selects the index `queue_by_epoch`; see schema/3/queue_epoch.sql. */
#define IS_UNCLAIMED POSTGRESQL_ONLY("epoch = (SELECT epoch FROM queue_epoch) AND 0 + ") "relay = 0"

/* The value of queue.lane for mail that was queued with a delay. */
static constexpr int64_t RETRY_LANE = 0;
/* A claim reads the lanes after its cursor, and then the others. */
static constexpr int LANE_RANGE_COUNT = 2;

struct queue_partition {
    char *upstream;
    char *client;
    int64_t resend;
    bool is_retry_lane;
    int64_t due; /* The earliest due time in its first lane. */

    bool is_drained; /* A claim has taken all of its due mail. */

    /* Set by claims_prefetch(), for at most one claim. */
    const struct claim *prefetched_for;
    size_t prefetched_share;
    struct db_rows prefetched_rows[LANE_RANGE_COUNT];
};

struct queue_partitions {
    struct queue_partition *items;
    size_t count;
    size_t capacity;
};

/* Uses one index seek for each partition, regardless of the number of rows or senders. */
struct queue_partitions partitions_find(struct db *db);
/* For PostgreSQL: queues all of those seeks as one query, and reads its rows. */
struct db_rows partitions_query(struct db *db);
struct queue_partitions partitions_read(struct db_rows rows);
/* Returns true if none has mail left that is due at `now`. */
bool partitions_are_drained(const struct queue_partitions *partitions, int64_t now);
void partitions_destroy(struct queue_partitions *partitions);
