/* Assigns due mail to the waiting claims. */
#pragma once

#include <sendonce/base/array.h>

#include "../writer.h"
#include "partition.h"

/* The last sender lane that a claim took mail from, in a partition that has a backlog. */
struct lane_cursor {
    uint64_t partition_hash;
    int64_t lane;
};

struct claim_state {
    ARRAY(struct lane_cursor) cursors;
    struct request_list waiting;
    int64_t next_due; /* When a waiting claim can next find mail, on clock_monotonic_ms(). */

    /* The current batch. */
    ARRAY(struct operation) new_operations; /* See enqueue.h. */
    struct queue_partitions partitions;
    uint32_t rotation;    /* Random. Selects the partition that each claim starts with. */
    int64_t earliest_due; /* Of the unclaimed mail that it has queued. */
};

extern const struct request_kind claim_kind;

struct claim *claim_from_task(struct task *task);
/* Returns true if some claim is waiting, and the ledger may assign jobs. */
bool claims_are_enabled(const struct ledger *ledger);
bool claim_can_serve(struct ledger *ledger, const struct claim *claim,
                     const struct queue_partition *partition);
/* Returns how many more jobs `claim` can take in this batch, regardless of rates. */
size_t claim_get_capacity(struct ledger *ledger, const struct claim *claim);
/* Takes ownership of `job`. The caller sets `queue.relay`. */
void claim_add_job(struct batch *batch, struct claim *claim, struct job *job);

/* A concurrent batch calls these two before its requests, so its claims do not see their changes.
 * claims_prefetch() takes the rows of claims_query_partitions(), and does not wait for its own. */
struct db_rows claims_query_partitions(struct batch *batch);
void claims_prefetch(struct batch *batch, struct db_rows partition_rows);
/* Call it for each unclaimed row that is added to the queue. */
void claims_note_queued(struct batch *batch, int64_t due);
void claims_apply(struct batch *batch);
/* Replies to the claims that have jobs or were cancelled. */
void claims_finish(struct ledger *ledger, bool committed);
