/* Looks up a batch's submissions together, to save PostgreSQL round trips. */
#pragma once

#include <sendonce/base/array.h>

#include "../db/array.h"
#include "../writer.h"

enum digest_kind {
    DIGEST_KEY,
    DIGEST_IDENTITY,
    DIGEST_CONTENT,
    DIGEST_RECIPIENT, /* Only locked, so that a recipient limit is exact. */
    DIGEST_KIND_COUNT,
};

struct digest_ref {
    int64_t digest;
    enum digest_kind kind;
    struct submission *submission;
};

struct prefetch {
    ARRAY(struct submission *) submissions;
    ARRAY(struct digest_ref) references; /* In ascending order. */
    struct db_array locked_digests;      /* Likewise. */
    struct db_rows known_digests;
};

/* Lists every digest by which the history of the submissions in `requests` can be found. */
struct prefetch prefetch_list_digests(struct batch *batch, const struct request_list *requests);
/* Asks which of them the ledger has. Does not wait. */
void prefetch_query_digests(struct batch *batch, struct prefetch *prefetch);
/* Sets `is_new` on the submissions that have no history, and queues the others' lookups. */
void prefetch_query_history(struct batch *batch, struct prefetch *prefetch);
void prefetch_destroy(struct prefetch *prefetch);
