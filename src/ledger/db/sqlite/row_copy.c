/* Copies every readable row of a SQLite database that has corrupt pages.
 *
 * A table is scanned in key order until a read fails. Seeks at increasing distances then find a
 * readable key, and a reverse scan from there copies the rows that the seeks skipped. */
#include "row_copy.h"

#include <inttypes.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <sys/param.h>

#include <sqlite3.h>

#include "../driver.h"

static constexpr int ROWS_PER_REPORT = 4096;
/* Seeks try this many consecutive keys, and then grow by this fraction of their distance. */
static constexpr int LINEAR_SEEK_COUNT = 1024;

struct table_copy {
    struct row_copy *copy;
    struct db *target;
    const char *name;
    bool has_rowid; /* It is then the key, so that the scan does not depend on an index. */
    /* Both select the key's first column and then the row. */
    sqlite3_stmt *forward; /* From the key ?1. */
    sqlite3_stmt *reverse; /* From before the key ?1. */
    sqlite3_stmt *insert;
    int64_t row_count;
};

static bool check_code(struct db *target, int code)
{
    if (code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
        db_fail(target, "SQLite: %s", sqlite3_errstr(code));
    return !target->failed;
}

/* Takes ownership of `sql`, which comes from sqlite3_mprintf(). */
static sqlite3_stmt *prepare_statement(struct db *db, struct db *target, char *sql)
{
    sqlite3_stmt *statement = nullptr;
    check_code(target, sqlite3_prepare_v2(sqlite_get_connection(db), sql, -1, &statement, nullptr));
    sqlite3_free(sql);
    return statement;
}

static void prepare_statements(struct db *source, struct table_copy *table)
{
    struct buffer order = {};
    struct buffer values = {};
    AUTO_FREE char *key = nullptr;
    struct db_rows rows =
        db_query(table->target,
                 "SELECT printf('\"%w\"', name), pk FROM pragma_table_info(?1) ORDER BY pk = 0, pk",
                 DB_TEXT(table->name));
    while (db_next(&rows)) {
        bool is_key = !table->has_rowid && db_get_integer(&rows, 1);
        if (!key)
            key = string_copy(is_key ? db_get_text(&rows, 0) : "rowid");
        else if (is_key)
            buffer_format(&order, ", %s DESC", db_get_text(&rows, 0));
        buffer_append_string(&values, values.length ? ", ?" : "?");
    }
    table->forward =
        prepare_statement(source, table->target,
                          sqlite3_mprintf("SELECT %s, * FROM \"%w\" WHERE %s >= ?1 ORDER BY 1", key,
                                          table->name, key));
    table->reverse = prepare_statement(
        source, table->target,
        sqlite3_mprintf("SELECT %s, * FROM \"%w\" WHERE %s < ?1 ORDER BY 1 DESC%s", key,
                        table->name, key, buffer_get_string(&order)));
    table->insert = prepare_statement(table->target, table->target,
                                      sqlite3_mprintf("INSERT OR IGNORE INTO \"%w\" VALUES (%s)",
                                                      table->name, buffer_get_string(&values)));
    buffer_destroy(&values);
    buffer_destroy(&order);
}

/* Returns false if the row was already copied or violates a constraint. */
static bool insert_row(struct table_copy *table, sqlite3_stmt *scan)
{
    for (int column = 1; column < sqlite3_column_count(scan); column++)
        sqlite3_bind_value(table->insert, column, sqlite3_column_value(scan, column));
    int code = sqlite3_step(table->insert);
    sqlite3_reset(table->insert);
    table->row_count++;
    if (table->row_count % ROWS_PER_REPORT == 0 && table->copy->progress &&
        !table->copy->progress("Copying readable rows", table->row_count, 0))
        db_fail(table->target, "it was interrupted");
    /* A garbled row can have text as its INTEGER PRIMARY KEY. */
    return code != SQLITE_MISMATCH && check_code(table->target, code) &&
           sqlite3_changes(sqlite_get_connection(table->target));
}

/* Copies rows until one is unreadable or cannot be inserted, and sets `*key` to the last one's.
 * Returns true if the scan reached the end. */
static bool copy_scanned_rows(struct table_copy *table, sqlite3_stmt *scan, int64_t *key)
{
    int code;
    while ((code = sqlite3_step(scan)) == SQLITE_ROW && insert_row(table, scan))
        if (sqlite3_column_type(scan, 0) == SQLITE_INTEGER)
            *key = sqlite3_column_int64(scan, 0);
    sqlite3_reset(scan);
    return code != SQLITE_CORRUPT && check_code(table->target, code) && code == SQLITE_DONE;
}

/* Returns the first probed key after `start` from which a scan can begin, or INT64_MAX. */
static int64_t find_readable_key(struct table_copy *table, int64_t start)
{
    int64_t key;
    for (int64_t distance = 1; !ckd_add(&key, start, distance);) {
        sqlite3_bind_int64(table->forward, 1, key);
        int code = sqlite3_step(table->forward);
        sqlite3_reset(table->forward);
        if (code != SQLITE_CORRUPT)
            return key;
        if (ckd_add(&distance, distance, 1 + distance / LINEAR_SEEK_COUNT))
            break;
    }
    return INT64_MAX;
}

static void add_range(struct table_copy *table, int64_t after, int64_t before)
{
    struct row_copy *copy = table->copy;
    if (copy->may_lose_rows && !copy->may_lose_rows(table->name))
        db_fail(table->target, "rows of the table `%s` are unreadable", table->name);
    array_push(&copy->ranges, {string_copy(table->name), after, before});
}

static void copy_table(struct table_copy *table, bool has_integer_key)
{
    int64_t start = INT64_MIN;
    int64_t last_key = INT64_MIN;
    struct row_copy *copy = table->copy;
    for (size_t first_range = copy->ranges.count; !table->target->failed;) {
        /* The empty string sorts before all text and blobs. */
        (void)(has_integer_key ? sqlite3_bind_int64(table->forward, 1, start)
                               : sqlite3_bind_text(table->forward, 1, "", 0, SQLITE_STATIC));
        /* A range that the reverse scan did not bound ends at the next readable row. */
        if (copy->ranges.count > first_range && sqlite3_step(table->forward) == SQLITE_ROW) {
            int64_t *before = &copy->ranges.items[copy->ranges.count - 1].before;
            *before = MIN(*before, sqlite3_column_int64(table->forward, 0));
        }
        sqlite3_reset(table->forward);
        if (copy_scanned_rows(table, table->forward, &last_key) || table->target->failed)
            return;

        int64_t after = last_key;
        int64_t before = INT64_MAX;
        start = MAX(start, last_key);
        start =
            has_integer_key ? find_readable_key(table, start == INT64_MIN ? 0 : start) : INT64_MAX;
        /* This blob sorts after every integer and text, and after any digest but a negligible few.
         */
        (void)(start < INT64_MAX ? sqlite3_bind_int64(table->reverse, 1, start)
                                 : sqlite3_bind_blob(table->reverse, 1, "\xff\xff\xff\xff\xff\xff",
                                                     6, SQLITE_STATIC));
        (void)copy_scanned_rows(table, table->reverse, &before);
        add_range(table, after, before);
        if (start == INT64_MAX)
            return;
    }
}

static void create_object(struct db *source, struct row_copy *copy, struct db *target,
                          struct db_rows *object)
{
    sqlite3_stmt *create =
        prepare_statement(target, target, sqlite3_mprintf("%s", db_get_text(object, 2)));
    if (create)
        check_code(target, sqlite3_step(create));
    sqlite3_finalize(create);
    if (!db_get_integer(object, 0) || target->failed)
        return;

    struct table_copy table = {copy, target, .name = db_get_text(object, 1)};
    table.has_rowid =
        db_query_number(target, "SELECT NOT wr FROM pragma_table_list(?1)", DB_TEXT(table.name));
    prepare_statements(source, &table);
    copy_table(&table,
               table.has_rowid || !db_query_number(target,
                                                   "SELECT count(*) FROM pragma_table_info(?1)"
                                                   " WHERE pk = 1 AND type <> 'INTEGER'",
                                                   DB_TEXT(table.name)));
    sqlite3_finalize(table.insert);
    sqlite3_finalize(table.reverse);
    sqlite3_finalize(table.forward);
}

bool sqlite_copy_readable_rows(struct db *source, struct db *target, struct row_copy *copy,
                               struct error *error)
{
    db_begin(source, false);
    /* sqlite_replace_pages() requires equal page sizes. */
    AUTO_FREE char *resize_sql =
        string_format("PRAGMA page_size = %" PRId64 "; VACUUM",
                      db_query_number(source, "SELECT * FROM pragma_page_size"));
    target->driver->script(target, resize_sql);
    db_begin(target, true);
    /* Indexes are built last. `bodies` is the last table, so that an aborted copy ends early. */
    struct db_rows objects =
        db_query(source, "SELECT type = 'table', name, sql FROM sqlite_master"
                         " WHERE type IN ('table', 'index') AND name NOT LIKE 'sqlite%'"
                         " ORDER BY type DESC, name = 'bodies'");
    while (!target->failed && db_next(&objects))
        create_object(source, copy, target, &objects);
    db_finish(&objects);
    if (db_has_failed(source, error))
        db_fail(target, "%s", error->text);
    /* SQLite fails the COMMIT of a transaction that has read a corrupt page. */
    (void)db_end(source, error);
    return db_end(target, error);
}

void row_copy_destroy(struct row_copy *copy)
{
    for (size_t i = 0; i < copy->ranges.count; i++)
        free(copy->ranges.items[i].table);
    array_destroy(&copy->ranges);
}
