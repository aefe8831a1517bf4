/* The SQLite driver. */
#include "../driver.h"

#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <sqlite3.h>

#include <sendonce/base/memory.h>

#include "compression.h"
#include "vfs_wal_buffer.h"

/* A longer WAL writes each index page to the database less often, but its checkpoint blocks mail
 * for longer. */
static constexpr int64_t CHECKPOINT_WAL_BYTES = (int64_t)16 << 20;

/* A commit changes a few bytes in each of many pages, so a new ledger has small ones.
 * `synchronous = NORMAL` could lose acknowledged mail on power loss. */
static const char writer_settings[] = "PRAGMA page_size = 2048;"
                                      "PRAGMA journal_mode = WAL;"
                                      "PRAGMA synchronous = FULL;"
                                      "PRAGMA secure_delete = ON;"
                                      "PRAGMA temp_store = MEMORY;"
                                      "PRAGMA cache_size = -6000;"
                                      "PRAGMA journal_size_limit = 33554432;";

struct sqlite_db {
    struct db db;
    sqlite3 *connection;
    int64_t page_size; /* Set only for a writer. */
    int frames;        /* In the log after the last commit, until that is acted on. */
};

sqlite3 *sqlite_get_connection(struct db *db)
{
    return CONTAINER_OF(db, struct sqlite_db, db)->connection;
}

static bool check_result(struct db *db, int code)
{
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE)
        return true;
    sqlite3 *connection = sqlite_get_connection(db);
    int cause = sqlite3_system_errno(connection);
    if (!db->failed)
        db->is_data_error = code == SQLITE_CORRUPT || code == SQLITE_CONSTRAINT ||
                            code == SQLITE_MISMATCH || code == SQLITE_TOOBIG;
    db->has_corrupt_page |= code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
    bool from_system = cause && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN);
    db_fail(db, "SQLite: %s%s%s", sqlite3_errmsg(connection), from_system ? ": " : "",
            from_system ? strerror(cause) : "");
    return false;
}

static int bind_value(sqlite3_stmt *prepared, int index, const struct db_value *value)
{
    if (value->null)
        return sqlite3_bind_null(prepared, index);
    if (value->type == DB_TYPE_NUMBER)
        return sqlite3_bind_int64(prepared, index, value->number);
    if (value->type == DB_TYPE_TEXT)
        return sqlite3_bind_text64(prepared, index, value->bytes.data, value->bytes.length,
                                   SQLITE_STATIC, SQLITE_UTF8);
    return sqlite3_bind_blob64(prepared, index, value->bytes.data, value->bytes.length,
                               SQLITE_STATIC);
}

static void *run_query(struct db *db, struct db_statement *statement, const struct db_value *values)
{
    sqlite3_stmt *prepared = statement->prepared;
    if (!prepared &&
        !check_result(db, sqlite3_prepare_v3(sqlite_get_connection(db), statement->sql, -1,
                                             SQLITE_PREPARE_PERSISTENT, &prepared, nullptr)))
        return nullptr;
    statement->prepared = prepared;
    for (int i = 0; values[i].type != DB_TYPE_END; i++)
        if (!check_result(db, bind_value(prepared, i + 1, &values[i])))
            return nullptr;
    return prepared;
}

static void run_write(struct db *db, struct db_statement *statement, const struct db_value *values)
{
    sqlite3_stmt *prepared = run_query(db, statement, values);
    if (prepared) {
        check_result(db, sqlite3_step(prepared));
        sqlite3_reset(prepared);
    }
}

static bool next_row(struct db_rows *rows)
{
    int code = sqlite3_step(rows->handle);
    return check_result(rows->db, code) && code == SQLITE_ROW;
}

static void finish_rows(struct db_rows *rows)
{
    sqlite3_reset(rows->handle);
}

static int64_t column_number(struct db_rows *rows, int column)
{
    return sqlite3_column_int64(rows->handle, column);
}

static const char *column_text(struct db_rows *rows, int column)
{
    return (const char *)sqlite3_column_text(rows->handle, column);
}

static struct span column_blob(struct db_rows *rows, int column)
{
    const char *data = sqlite3_column_blob(rows->handle, column);
    if (!data && sqlite3_column_type(rows->handle, column) != SQLITE_NULL)
        data = "";
    return (struct span){data, (size_t)sqlite3_column_bytes(rows->handle, column)};
}

static void run_script(struct db *db, const char *sql)
{
    check_result(db, sqlite3_exec(sqlite_get_connection(db), sql, nullptr, nullptr, nullptr));
}

static void begin_transaction(struct db *db, bool writing)
{
    db_write(db, writing ? "BEGIN IMMEDIATE" : "BEGIN");
    db->changed = false;
}

static void end_transaction(struct db *db)
{
    bool changed = db->changed;
    db_write(db, "COMMIT");
    db->changed = changed;
    if (!sqlite3_get_autocommit(sqlite_get_connection(db)))
        run_script(db, "ROLLBACK");
}

/* Replaces SQLite's default hook, which checkpoints inside COMMIT. */
static int record_frame_count(void *sqlite, sqlite3 *, const char *, int frames)
{
    ((struct sqlite_db *)sqlite)->frames = frames;
    return SQLITE_OK;
}

/* A checkpoint that fails loses nothing, and is tried again after the next commit. */
static void run_checkpoint(struct db *db)
{
    struct sqlite_db *sqlite = CONTAINER_OF(db, struct sqlite_db, db);
    if (sqlite->frames * sqlite->page_size >= CHECKPOINT_WAL_BYTES)
        sqlite3_wal_checkpoint(sqlite->connection, nullptr);
    sqlite->frames = 0;
}

static bool has_table(struct db *db, const char *name)
{
    return db_query_number(db, "SELECT count(*) FROM sqlite_master WHERE name = ?1", DB_TEXT(name));
}

static void close_db(struct db *db)
{
    for (size_t i = 0; i < DB_STATEMENT_SLOTS; i++)
        sqlite3_finalize(db->statements[i].prepared);
    sqlite3_close(sqlite_get_connection(db));
    free(CONTAINER_OF(db, struct sqlite_db, db));
}

static const struct db_driver driver = {
    .begin = begin_transaction,
    .end = end_transaction,
    .run_maintenance = run_checkpoint,
    .write = run_write,
    .query = run_query,
    .next = next_row,
    .finish = finish_rows,
    .number = column_number,
    .text = column_text,
    .blob = column_blob,
    .script = run_script,
    .has_table = has_table,
    .close = close_db,
};

static void configure_library(void)
{
    /* Counting memory takes a global lock in every allocation. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    sqlite_wal_register();
}

int sqlite_connect(const char *path, struct sqlite3 **connection, int flags, const char *layer)
{
    /* SQLITE_OPEN_NOFOLLOW rejects a link anywhere in the path, so the directory is resolved first.
     */
    char *copy = string_copy(path);
    char *directory = strchr(path, '/') ? realpath(dirname(copy), nullptr) : nullptr;
    char *direct = directory ? string_format("%s%s", directory, strrchr(path, '/')) : nullptr;
    int code = sqlite3_open_v2(direct ? direct : path, connection,
                               flags | (direct ? SQLITE_OPEN_NOFOLLOW : 0), layer);
    free(direct);
    free(directory);
    free(copy);
    return code;
}

struct db *sqlite_open(const char *path, bool writing, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure_library);

    struct sqlite_db *sqlite = NEW(struct sqlite_db);
    struct db *db = &sqlite->db;
    db->driver = &driver;
    /* A read-only connection never checkpoints. Concurrent checkpoints can corrupt SQLite
     * before 3.51.3. */
    int flags = writing ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE
                        : SQLITE_OPEN_READONLY | SQLITE_OPEN_URI;
    int code = sqlite_connect(path ? path : ":memory:", &sqlite->connection,
                              flags | SQLITE_OPEN_NOMUTEX, writing ? SQLITE_WAL_LAYER : nullptr);
    if (sqlite3_extended_errcode(sqlite->connection) == SQLITE_CANTOPEN_SYMLINK)
        db_fail(db, "it may not be a link. Link the whole data directory instead");
    else if (check_result(db, code)) {
        sqlite3_busy_timeout(sqlite->connection, SQLITE_LOCK_TIMEOUT_MS);
        sqlite3_wal_hook(sqlite->connection, record_frame_count, sqlite);
        check_result(db, sqlite_register_compression(sqlite->connection));
        if (writing) {
            run_script(db, writer_settings);
            sqlite->page_size = db_query_number(db, "PRAGMA page_size");
        }
    }
    if (db->failed) {
        error_set(error, "cannot open the ledger %s: %s", path ? path : "", db->error.text);
        db_close(&db);
    }
    return db;
}
