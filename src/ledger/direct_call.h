/* Alternatives to ledger_call(), which also block their caller. */
#pragma once

#include <sendonce/ledger/ledger.h>

/* Like ledger_call(), for an `apply` that may run several times and in a concurrent batch (see
 * shared_batch.h). `finish` runs on the writer thread after the commit. Either may be nullptr. */
[[nodiscard]] bool ledger_call_repeatable(struct ledger *ledger,
                                          void (*apply)(struct batch *batch, void *argument),
                                          void (*finish)(struct ledger *ledger, void *argument),
                                          void *argument, struct error *error);
/* Runs `step` on the writer thread between transactions, when nothing else writes to the files, and
 * waits for it. It does not run if the preceding batch failed. */
void ledger_call_between_batches(struct ledger *ledger,
                                 void (*step)(struct ledger *ledger, void *argument),
                                 void *argument);
