/* Retention: removing settled mail's bodies and records once they are old, and files that belong to
 * no mail. These block. */
#pragma once

#include <sendonce/ledger/reader.h>

struct prune_counts {
    int64_t bodies;
    int64_t operations;
    int64_t events;
    int64_t approvals;
};

struct client_retention {
    const char *client;
    int64_t body_retention_ms;
};

struct prune_request {
    int64_t body_retention_ms; /* For clients that are not in `clients`. */
    const struct client_retention *clients;
    size_t client_count;
    int64_t record_retention_ms; /* The settings make it at least as long as every window. */
    const char *actor;
    /* Called between steps. Returning false ends the pass; the next pass resumes there. */
    bool (*progress)(struct prune_request *request, int64_t done, int64_t total);

    struct prune_counts pruned; /* The result. */
};

/* One pass, in small commits. Any number may run at once: each thing is pruned by one of them. */
[[nodiscard]] bool ledger_prune(struct ledger *ledger, struct prune_request *request,
                                struct error *error);

struct orphan_sweep {
    /* May be nullptr. Returning true ends the sweep, which leaves `is_complete` false. */
    bool (*should_stop)(void *context);
    void *context;

    /* Results. */
    int64_t removed_count;
    bool is_complete;
};

/* Removes the body files of earlier runs that no operation names. Call it outside reader_begin().
 */
[[nodiscard]] bool body_files_sweep(struct ledger *ledger, struct ledger_reader *reader,
                                    struct orphan_sweep *sweep, struct error *error);
/* Runs a whole sweep and adds to `*removed`, unless this is a running relay, which has its own. */
[[nodiscard]] bool body_files_remove_orphans(struct ledger *ledger, struct ledger_reader *reader,
                                             int64_t *removed, struct error *error);
