/* The driver interface behind db.h, and the connection and transaction calls. */
#pragma once

#include <sendonce/ledger/ledger.h>

#include "db.h"
#include "query_cache.h"

static constexpr int DB_STATEMENT_SLOTS = 1024;
/* How long SQLite waits for another connection's lock. */
static constexpr int SQLITE_LOCK_TIMEOUT_MS = 10000;

struct db_statement {
    const char *sql;
    void *prepared; /* The driver's. nullptr until first used. */
};

struct db {
    const struct db_driver *driver;
    bool shared;       /* Other relays write to it too. */
    bool changed;      /* This transaction has written. */
    bool is_read_only; /* This transaction was begun for reading. */
    /* This transaction reads while other relays' transactions run. See db_begin_async(). */
    bool is_concurrent;
    bool failed;
    bool has_conflict;  /* The failure may not recur in a transaction from db_begin(). */
    bool is_data_error; /* The failure is caused by stored or bound data, so a retry repeats it. */
    bool has_corrupt_page;  /* SQLite reported one. It stays set across transactions. */
    bool is_commit_unknown; /* The commit failed in a way that may still have taken effect. */
    struct error error;

    struct query_cache query_cache;
    struct db_statement statements[DB_STATEMENT_SLOTS];
};

/* What a concurrent transaction acquires before it reads. */
struct db_reservation {
    struct db_value digests; /* An array, in ascending order. They are locked until the end. */
    size_t operation_count;  /* How many consecutive operation numbers it may use. */
};

/* Drivers report errors through db_fail(). After one, only `end`, `run_maintenance` and `close` are
 * called. */
struct db_driver {
    void (*begin)(struct db *db, bool writing);
    /* These five are for a shared database only. */
    void (*begin_async)(struct db *db, const struct db_reservation *reservation);
    void (*begin_autocommit)(struct db *db);
    int64_t (*get_reserved_number)(struct db *db);
    void (*prepare_write)(struct db *db);
    void *(*query_async)(struct db *db, struct db_statement *statement,
                         const struct db_value *values);
    /* Commits, or rolls back if anything has failed. */
    void (*end)(struct db *db);
    /* Does any housekeeping that earlier commits have made due. */
    void (*run_maintenance)(struct db *db);
    void (*write)(struct db *db, struct db_statement *statement, const struct db_value *values);
    /* Returns the handle for the rows. */
    void *(*query)(struct db *db, struct db_statement *statement, const struct db_value *values);
    bool (*next)(struct db_rows *rows);
    void (*finish)(struct db_rows *rows);
    int64_t (*number)(struct db_rows *rows, int column);
    const char *(*text)(struct db_rows *rows, int column);
    struct span (*blob)(struct db_rows *rows, int column);
    /* Runs several statements of schema. */
    void (*script)(struct db *db, const char *sql);
    bool (*has_table)(struct db *db, const char *name);
    void (*close)(struct db *db);
};

struct sqlite3;
/* sqlite3_open_v2(), but it refuses a file that is a symbolic link, which root must not follow. */
int sqlite_connect(const char *path, struct sqlite3 **connection, int flags, const char *layer);
struct sqlite3 *sqlite_get_connection(struct db *db);
/* A nullptr path is an empty database in memory. A reader's path may be a `file:` URI. */
[[nodiscard]] struct db *sqlite_open(const char *path, bool writing, struct error *error);
[[nodiscard]] struct db *postgresql_open(const struct ledger_options *options, struct error *error);
void db_close(struct db **db);

/* Keeps the first cause. */
[[gnu::format(printf, 2, 3)]] void db_fail(struct db *db, const char *format, ...);

/* Like db_fail(), and sets `is_data_error`. */
#define db_reject_data(db, ...) ((db)->is_data_error |= !(db)->failed, db_fail(db, __VA_ARGS__))
/* On a shared database, a writing transaction is exclusive: no other one overlaps with it. */
void db_begin(struct db *db, bool writing);
/* Begins a writing transaction on a shared database, without a round trip of its own.
 *
 * It is exclusive if `reservation` is nullptr. Otherwise it is concurrent: its asynchronous and
 * cached queries overlap with other concurrent transactions, and it takes the write lock before any
 * other statement. Transactions commit in the order of their reserved numbers. */
void db_begin_async(struct db *db, const struct db_reservation *reservation);
/* Begins statements on a shared database that take no lock and are not atomic: each round trip
 * commits. After db_end(), `has_conflict` means that the idle connection had been lost. */
void db_begin_autocommit(struct db *db);
/* Returns the first reserved operation number, or 0 if there is none. */
int64_t db_get_reserved_number(struct db *db);
/* Fails a concurrent transaction with `has_conflict`. Does nothing in any other. */
void db_require_exclusive(struct db *db);
/* True if it committed. */
[[nodiscard]] bool db_end(struct db *db, struct error *error);
/* Between transactions: does now the housekeeping that would otherwise delay the next one. */
void db_run_maintenance(struct db *db);
