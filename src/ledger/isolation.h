/* Keeps one failing step from failing the others in its batch.
 *
 * A data error, such as a corrupt page or a rejected value, recurs whenever the same step runs. So
 * after one, the batch is bisected until the step fails alone, and everything else commits. Other
 * errors, such as a full disk, affect every step and are not isolated. */
#pragma once

#include "writer.h"

/* Accessed only by the writer thread. Times are on clock_monotonic_ms(). */
struct isolation_state {
    bool is_active;               /* The current transaction is run by this module. */
    bool are_claims_failing;      /* Ordinary batches leave the claims out. */
    struct request_list deferred; /* Requests that failed alone and must not be lost. */
    size_t deferred_count;
    int64_t retry_at_ms;
    int64_t last_error_ms;
    int64_t last_warning_ms;
};

/* Returns true if `requests` must go to isolation_run_batch() without an ordinary batch first. */
bool isolation_is_required(const struct ledger *ledger, const struct request_list *requests);
/* Returns true if, after a recent data error, no ledger_call() may share a transaction. */
bool isolation_separates_calls(const struct ledger *ledger);
/* Returns true if no mail may be claimed in the current transaction. */
bool isolation_blocks_claims(const struct ledger *ledger);
/* Commits `requests` and the claims in as many transactions as needed, and finishes them. Returns
 * false if the ledger cannot be written at all; `requests` then holds the unfinished ones. */
[[nodiscard]] bool isolation_run_batch(struct ledger *ledger, struct request_list *requests,
                                       struct error *error);
/* Commits `step`, which may be nullptr, quarantining each operation that makes it fail. `step` runs
 * again after each, so it must have no effect outside the transaction. */
[[nodiscard]] bool isolation_run_step(struct ledger *ledger,
                                      void (*step)(struct batch *batch, void *argument),
                                      void *argument, struct error *error);
/* Tries the deferred requests for the last time, and finishes them. */
void isolation_stop(struct ledger *ledger);
