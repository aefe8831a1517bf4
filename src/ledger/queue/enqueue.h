/* Adds new operations to the queue. */
#pragma once

#include "../batch.h"

/* Takes ownership of the `recipients` array, and borrows the rest until the batch ends. `operation`
 * must equal what operation_load() would return, plus the bytes of a small body. */
void queue_add_operation(struct batch *batch, const struct operation *operation);
/* Inserts the rows that queue_add_operation() has deferred, with `may_claim` as claimed if a claim
 * has capacity. Returns true if any is unclaimed. */
bool queue_insert_new_operations(struct batch *batch, bool may_claim);
