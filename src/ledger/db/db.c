/* The driver-independent part of db.h: the statement cache and sticky failures. */
#include "driver.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

struct db_value db_optional_value(int64_t number)
{
    return (struct db_value){.type = DB_TYPE_NUMBER, .null = !number, .number = number};
}

struct db_value db_text_value(const char *string)
{
    return (struct db_value){
        .type = DB_TYPE_TEXT, .null = !string, .bytes = span_from_string(string)};
}

struct db_value db_blob_value(const void *data, size_t length)
{
    return (struct db_value){.type = DB_TYPE_BLOB, .null = !data, .bytes = {data, length}};
}

static struct db_statement *find_statement(struct db *db, const char *sql)
{
    size_t start = (size_t)(((uintptr_t)sql * UINT64_C(0x9e3779b97f4a7c15)) >> 40);
    for (size_t step = 0;; step++) {
        assert(step < DB_STATEMENT_SLOTS);
        struct db_statement *statement = &db->statements[(start + step) % DB_STATEMENT_SLOTS];
        if (!statement->sql || statement->sql == sql) {
            statement->sql = sql;
            return statement;
        }
    }
}

void db_write_values(struct db *db, const char *sql, const struct db_value *values)
{
    db->changed = true;
    if (!db->failed)
        db->driver->write(db, find_statement(db, sql), values);
}

struct db_rows db_query_values(struct db *db, const char *sql, const struct db_value *values)
{
    if (db->query_cache.is_active)
        return query_cache_get_rows(db, sql, values);
    /* A step that reads other rows may go on to change cached ones. */
    query_cache_clear(db);
    void *handle = db->failed ? nullptr : db->driver->query(db, find_statement(db, sql), values);
    return (struct db_rows){.db = db, .handle = handle, .row = -1};
}

struct db_rows db_query_async_values(struct db *db, const char *sql, const struct db_value *values)
{
    auto query = db->shared ? db->driver->query_async : db->driver->query;
    void *handle = db->failed ? nullptr : query(db, find_statement(db, sql), values);
    return (struct db_rows){.db = db, .handle = handle, .row = -1};
}

struct db_rows db_write_returning_values(struct db *db, const char *sql,
                                         const struct db_value *values)
{
    db->changed = true;
    if (!db->failed)
        db->driver->prepare_write(db);
    return db_query_async_values(db, sql, values);
}

int64_t db_read_number(struct db_rows *rows)
{
    int64_t number = db_next(rows) ? db_get_integer(rows, 0) : 0;
    db_finish(rows);
    return number;
}

int64_t db_query_number_values(struct db *db, const char *sql, const struct db_value *values)
{
    struct db_rows rows = db_query_values(db, sql, values);
    return db_read_number(&rows);
}

bool db_next(struct db_rows *rows)
{
    rows->row++;
    if (rows->handle && !rows->db->failed && rows->db->driver->next(rows))
        return true;
    db_finish(rows);
    return false;
}

void db_finish(struct db_rows *rows)
{
    if (rows->handle && !rows->is_cached)
        rows->db->driver->finish(rows);
    rows->handle = nullptr;
}

int64_t db_get_integer(struct db_rows *rows, int column)
{
    return rows->db->driver->number(rows, column);
}

const char *db_get_text(struct db_rows *rows, int column)
{
    return rows->db->driver->text(rows, column);
}

struct span db_get_blob(struct db_rows *rows, int column)
{
    return rows->db->driver->blob(rows, column);
}

void db_fail(struct db *db, const char *format, ...)
{
    if (db->failed)
        return;
    db->failed = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(db->error.text, sizeof db->error.text, format, arguments);
    va_end(arguments);
}

bool db_has_failed(const struct db *db, struct error *error)
{
    if (db->failed && error)
        *error = db->error;
    return db->failed;
}

static void reset_transaction(struct db *db, bool writing)
{
    db_run_maintenance(db);
    db->failed = false;
    db->is_data_error = false;
    db->has_conflict = false;
    db->is_concurrent = false;
    db->is_read_only = !writing;
    db->changed = false;
}

void db_begin(struct db *db, bool writing)
{
    reset_transaction(db, writing);
    db->driver->begin(db, writing);
}

void db_begin_async(struct db *db, const struct db_reservation *reservation)
{
    reset_transaction(db, true);
    db->is_concurrent = reservation;
    db->driver->begin_async(db, reservation);
}

void db_begin_autocommit(struct db *db)
{
    reset_transaction(db, true);
    db->driver->begin_autocommit(db);
}

int64_t db_get_reserved_number(struct db *db)
{
    return db->driver->get_reserved_number(db);
}

void db_require_exclusive(struct db *db)
{
    if (!db->is_concurrent || db->failed)
        return;
    db->has_conflict = true;
    db_fail(db, "the batch needs an exclusive transaction");
}

bool db_end(struct db *db, struct error *error)
{
    query_cache_clear(db);
    db->driver->end(db);
    return !db_has_failed(db, error);
}

void db_run_maintenance(struct db *db)
{
    db->driver->run_maintenance(db);
}

void db_close(struct db **db)
{
    if (*db)
        (*db)->driver->close(*db);
    *db = nullptr;
}
