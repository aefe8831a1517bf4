/* Moving a SQLite ledger to PostgreSQL. */
#pragma once

#include <sendonce/ledger/ledger.h>

struct migration_request {
    struct ledger_options target; /* The source is the SQLite ledger in its `data_dir`. */

    /* Results. */
    int64_t operations;
    int64_t events;
};

/* Copies everything and retires the source. At no moment can both send, and after any failure it
 * can be run again. */
[[nodiscard]] bool ledger_migrate(struct migration_request *request, struct error *error);
