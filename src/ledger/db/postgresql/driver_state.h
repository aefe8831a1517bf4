/* The PostgreSQL driver's state, and the functions that its files share. */
#pragma once

#include <sendonce/base/memory.h>

#include "../driver.h"
#include "driver_bulk.h"
#include "pipeline.h"

#define LOCK_TIMED_OUT "55P03"

struct postgresql_db {
    struct db db;
    struct ledger_options options;
    struct pipeline pipeline;
    int64_t writer;
    int64_t commits;
    size_t writes; /* Since the last vacuum. */
    ARRAY(struct bulk_write *) bulk_writes;
    size_t bulk_size; /* The bytes of their unsent values. */

    /* The current transaction. */
    bool is_begin_pending; /* It began on an idle connection, which has not yet answered. */
    bool is_autocommit;
    bool needs_write_lock;
    struct db_rows reservation_rows;
    int64_t ticket; /* Its position in the commit order, or 0 if it reserved no numbers. */
    int64_t reserved_number;
};

static inline struct postgresql_db *postgresql_from_db(struct db *db)
{
    return CONTAINER_OF(db, struct postgresql_db, db);
}

/* driver.c: waits for the results of all queued statements. Returns false after any failure. */
bool postgresql_flush(struct db *db);
/* Queues a statement that neither takes the write lock nor counts as a change. */
#define postgresql_queue(db, ...)                                                                  \
    postgresql_discard_rows(db_query_async_values(db, DB_ARGUMENTS(__VA_ARGS__)))

static inline void postgresql_discard_rows(struct db_rows rows)
{
    db_finish(&rows);
}

/* driver_transaction.c: the functions of `struct db_driver` with these names. */
void postgresql_begin(struct db *db, bool writing);
void postgresql_begin_async(struct db *db, const struct db_reservation *reservation);
void postgresql_begin_autocommit(struct db *db);
int64_t postgresql_get_reserved_number(struct db *db);
void postgresql_end(struct db *db);
void postgresql_run_maintenance(struct db *db);

[[nodiscard]] bool postgresql_ensure_connection(struct postgresql_db *postgresql,
                                                struct error *error);
/* Queues a request for the write lock, if the transaction is concurrent and does not have it. */
void postgresql_take_write_lock(struct db *db);
