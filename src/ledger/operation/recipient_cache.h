/* Keeps a long recipient list in memory between the transactions that it is split into, so that it
 * is not read again for each. `operations.revision` validates the copy. */
#pragma once

#include <sendonce/base/array.h>
#include <sendonce/ledger/operation.h>

struct batch;

struct recipient_cache {
    /* Oldest first. They have only a number, revision, list and header cache. */
    ARRAY(struct operation *) entries;
    size_t size; /* The estimated memory of the entries, in bytes. */
};

/* Replaces the revision if the list is long. Call it whenever recipients are written. */
void operation_update_revision(struct batch *batch, struct operation *operation);
/* Returns true if the list is long, and has not been written since it was read. */
bool operation_has_current_revision(struct batch *batch, const struct operation *operation);

/* Takes the recipients of `operation`, if it has a revision and any of them is queued. */
void recipient_cache_store(struct batch *batch, struct operation *operation);
/* If `operation` has a revision, replaces its recipients with the cached or else the stored list.
 */
void recipient_cache_load(struct batch *batch, struct operation *operation);
void recipient_cache_destroy(struct recipient_cache *cache);
