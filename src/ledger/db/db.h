/* One way to run SQL on SQLite and PostgreSQL. Only the ledger directory uses it.
 *
 * Write SQL that both accept, with ?1, ?2… for values. The text must live as long as the program:
 * statements are prepared once and found again by its address.
 *
 * A failure is sticky: later calls do nothing and find no rows, and the commit fails. So check
 * once, at the end, and never act outside the database on what a query found before then. */
#pragma once

#include <sendonce/base/buffer.h>
#include <sendonce/base/error.h>

struct db;

enum db_type {
    DB_TYPE_END,
    DB_TYPE_NUMBER,
    DB_TYPE_TEXT, /* Well-formed UTF-8. */
    DB_TYPE_BLOB,
    DB_TYPE_ARRAY, /* See array.h. */
};

/* A prefix for a frequent write. The PostgreSQL driver then runs many executions as one statement,
 * before the next statement without this prefix: first inserts, then updates, then deletes.
 *
 * It must be `INSERT INTO … VALUES (…)` of one new row, or `UPDATE` or `DELETE FROM` whose only
 * WHERE clause selects one row by its key. Two different updates must not set the same value. */
#define DB_BULK "/*bulk*/"
/* A part of a statement that SQLite reads as a comment. */
#define POSTGRESQL_ONLY(sql) "/*+" sql "+*/"

struct db_value {
    enum db_type type;
    bool null;
    int64_t number;
    struct span bytes;
};

#define DB_NUMBER(value) ((struct db_value){.type = DB_TYPE_NUMBER, .number = (int64_t)(value)})
/* Zero is stored as nullptr, which is read as zero. */
#define DB_OPTIONAL(value) db_optional_value(value)
/* nullptr is stored as nullptr. */
#define DB_TEXT(string) db_text_value(string)
/* The value for `?1 IN ('', client)`, which matches every client if `name` is nullptr. */
#define DB_CLIENT(name) DB_TEXT((name) ? (name) : "")
#define DB_BLOB(pointer, size) db_blob_value(pointer, size)

struct db_value db_optional_value(int64_t number);
struct db_value db_text_value(const char *string);
struct db_value db_blob_value(const void *data, size_t length);

/* Read them to the end, or call db_finish(). One statement has one set of rows at a time. */
struct db_rows {
    struct db *db;
    void *handle;
    int row;
    bool is_cached; /* The query cache owns `handle`. */
};

#define DB_ARGUMENTS(sql, ...) sql, ((const struct db_value[]){__VA_ARGS__ __VA_OPT__(, ){}})

/* db_write(db, sql, values…). PostgreSQL pipelines it, so there is no result. */
#define db_write(db, ...) db_write_values(db, DB_ARGUMENTS(__VA_ARGS__))
/* db_query(db, sql, values…). Text and blob values must outlive the rows. */
#define db_query(db, ...) db_query_values(db, DB_ARGUMENTS(__VA_ARGS__))
/* Like db_query(), but on PostgreSQL the first db_next() waits for the result, so that several
 * queries share one round trip. In a concurrent transaction, it does not take the write lock. */
#define db_query_async(db, ...) db_query_async_values(db, DB_ARGUMENTS(__VA_ARGS__))
/* A write for a shared database only. Its rows can be read at any time, even after the commit. */
#define db_write_returning(db, ...) db_write_returning_values(db, DB_ARGUMENTS(__VA_ARGS__))
/* The first column of the first row, or 0. */
#define db_query_number(db, ...) db_query_number_values(db, DB_ARGUMENTS(__VA_ARGS__))

void db_write_values(struct db *db, const char *sql, const struct db_value *values);
struct db_rows db_query_values(struct db *db, const char *sql, const struct db_value *values);
struct db_rows db_query_async_values(struct db *db, const char *sql, const struct db_value *values);
struct db_rows db_write_returning_values(struct db *db, const char *sql,
                                         const struct db_value *values);
int64_t db_query_number_values(struct db *db, const char *sql, const struct db_value *values);

bool db_next(struct db_rows *rows);
void db_finish(struct db_rows *rows);
/* Finishes `rows`, and returns the first column of their first row, or 0. */
int64_t db_read_number(struct db_rows *rows);
/* Columns count from 0. Text and blobs last until the next row; `data` is nullptr for nullptr. */
int64_t db_get_integer(struct db_rows *rows, int column);
const char *db_get_text(struct db_rows *rows, int column);
struct span db_get_blob(struct db_rows *rows, int column);

/* True, with the cause, if anything has failed in this transaction. */
[[nodiscard]] bool db_has_failed(const struct db *db, struct error *error);
