/* Begins the writer's batch on a database that several relays share.
 *
 * A batch whose requests all have `is_concurrent` reads while other relays' batches run, and takes
 * the write lock for its last round trip. What it read before then stays valid:
 *
 * - The history of its submissions, because it has locked their digests.
 * - The mail that it claims, because it has locked those queue rows.
 * - Its lease, and the rules, conditions and decisions, because only exclusive batches change them.
 *
 * Any other query takes the write lock first, so a step needs no locking of its own. A step that
 * must not overlap with other batches calls db_require_exclusive(), and the batch runs again. */
#pragma once

#include "writer.h"

/* Replaces batch_begin(). With `is_retry`, the batch is exclusive, reconnects if necessary, and
 * evicts frozen lock holders. */
void shared_batch_begin(struct batch *batch, const struct request_list *requests, bool is_retry);
