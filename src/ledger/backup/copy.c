/* Copying a ledger's rows and body files from one database to another. */
#include "copy.h"

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/array.h>
#include <sendonce/base/memory.h>

#include "../db/driver.h"
#include "../operation/body.h"
#include "../operation/body_files.h"
#include "../operation/rows.h"
#include "../salvage/damage.h"

static constexpr int ROWS_PER_REPORT = 1024;

struct copied_table {
    char *count;
    char *open; /* A cursor, since PostgreSQL would otherwise send the whole table at once. */
    char *select;
    char *clear;
    char *insert;
    struct db_value *values; /* One for each column, with its type. */
};

static struct copied_table describe_table(struct db *sqlite, bool needs_cursor, const char *name)
{
    struct copied_table table = {
        .count = string_format("SELECT count(*) FROM %s", name),
        .clear = string_format("DELETE FROM %s", name),
    };
    AUTO_BUFFER selected = {};
    AUTO_BUFFER names = {};
    AUTO_BUFFER parameters = {};
    size_t columns = 0;
    struct db_rows rows =
        db_query(sqlite, "SELECT type, name FROM pragma_table_info(?1)", DB_TEXT(name));
    for (; db_next(&rows); columns++) {
        struct span type = span_from_string(db_get_text(&rows, 0));
        table.values = memory_resize(table.values, columns + 2, sizeof *table.values);
        table.values[columns].type = span_equal_ignore_case(type, "INTEGER") ? DB_TYPE_NUMBER
                                     : span_equal_ignore_case(type, "TEXT")  ? DB_TYPE_TEXT
                                                                             : DB_TYPE_BLOB;
        table.values[columns + 1].type = DB_TYPE_END;
        const char *separator = columns ? ", " : "";
        buffer_format(&names, "%s%s", separator, db_get_text(&rows, 1));
        buffer_format(&parameters, "%s?%zu", separator, columns + 1);
        buffer_format(&selected,
                      table.values[columns].type == DB_TYPE_TEXT ? "%sdecompress(%s)" : "%s%s",
                      separator, db_get_text(&rows, 1));
    }
    table.select = string_format("SELECT %s FROM %s", buffer_get_string(&selected), name);
    if (needs_cursor) {
        table.open = string_format("DECLARE all_%s NO SCROLL CURSOR FOR %s", name, table.select);
        free(table.select);
        table.select = string_format("FETCH 128 FROM all_%s", name);
    }
    /* PostgreSQL has columns that SQLite lacks. */
    table.insert = string_format("INSERT INTO %s (%s) VALUES (%s)", name, buffer_get_string(&names),
                                 buffer_get_string(&parameters));
    return table;
}

static void describe_tables(struct copier *copier)
{
    struct db *sqlite = copier->source->shared ? copier->target : copier->source;
    struct db_rows rows = db_query(sqlite, "SELECT name FROM sqlite_master"
                                           " WHERE type = 'table' AND name NOT LIKE 'sqlite%'");
    while (db_next(&rows)) {
        struct copied_table table =
            describe_table(sqlite, copier->source->shared, db_get_text(&rows, 0));
        array_push(&copier->tables, table);
        copier->total += db_query_number(copier->source, table.count);
    }
}

static void report_progress(struct copier *copier)
{
    if (!copier->progress(copier, copier->done, copier->total))
        db_fail(copier->target, "it was interrupted");
}

/* False if there were none. */
static bool copy_rows(struct copier *copier, const struct copied_table *table)
{
    int64_t before = copier->done;
    struct db_rows rows = db_query(copier->source, table->select);
    while (!copier->target->failed && db_next(&rows)) {
        for (int i = 0; table->values[i].type != DB_TYPE_END; i++) {
            struct db_value *value = &table->values[i];
            value->number = value->type == DB_TYPE_NUMBER ? db_get_integer(&rows, i) : 0;
            value->bytes = db_get_blob(&rows, i);
            value->null = !value->bytes.data;
        }
        db_write_values(copier->target, table->insert, table->values);
        if (++copier->done % ROWS_PER_REPORT == 0)
            report_progress(copier);
    }
    db_finish(&rows);
    return copier->done > before;
}

void copier_copy_tables(struct copier *copier)
{
    describe_tables(copier);
    for (size_t i = 0; i < copier->tables.count; i++) {
        const struct copied_table *table = &copier->tables.items[i];
        db_write(copier->target, table->clear);
        if (table->open) {
            struct db_rows nothing = db_query(copier->source, table->open);
            db_finish(&nothing);
        }
        while (copy_rows(copier, table) && table->open)
            continue;
    }
    if (copier->source->failed)
        db_fail(copier->target, "cannot read the ledger: %s", copier->source->error.text);
}

static bool was_pruned(struct ledger_reader *live, const char *file)
{
    struct error error;
    reader_begin(live);
    bool named = body_file_is_referenced(live, file);
    return reader_end(live, &error) && !named;
}

/* A damaged body is copied as it is; its checksum fails when it is next read. */
static void copy_file(struct copier *copier, struct ledger_reader *live, const char *id,
                      const struct body *body)
{
    struct error error;
    enum body_read_result result = body_store_parts(copier->target, live->data_dir, body, &error);
    if (result == BODY_DAMAGED && was_pruned(live, body->file)) {
        db_write(copier->target, "DELETE FROM body_parts WHERE file = ?1", DB_TEXT(body->file));
        db_write(copier->target, "UPDATE operations SET file = NULL WHERE file = ?1",
                 DB_TEXT(body->file));
    } else if (result == BODY_DAMAGED) {
        damage_record_body(copier->target, id, error.text, false);
    } else if (result != BODY_COMPLETE) {
        db_fail(copier->target, "%s", error.text);
    }
}

void copier_copy_files(struct copier *copier, struct ledger_reader *live)
{
    struct db *target = copier->target;
    char after[BODY_NAME_SIZE] = "";
    copier->done = 0;
    copier->total = db_query_number(target, "SELECT count(*) FROM operations WHERE file > ''");
    for (;; copier->done++) {
        struct db_rows rows = db_query(target,
                                       "SELECT id, file, size, checksum FROM operations"
                                       " WHERE file > ?1 ORDER BY file LIMIT 1",
                                       DB_TEXT(after));
        if (copier->done == copier->total || !db_next(&rows)) {
            db_finish(&rows);
            return;
        }
        char id[ID_SIZE] = "";
        struct body body = {.size = db_get_integer(&rows, 2), .checksum = db_get_integer(&rows, 3)};
        strncpy(id, db_get_text(&rows, 0), ID_LENGTH);
        strncpy(body.file, db_get_text(&rows, 1), BODY_NAME_SIZE - 1);
        db_finish(&rows);
        memcpy(after, body.file, sizeof after);
        /* A backup that was installed but never opened already has its bodies as rows. */
        if (!db_query_number(target, "SELECT count(*) FROM body_parts WHERE file = ?1",
                             DB_TEXT(after)))
            copy_file(copier, live, id, &body);
        report_progress(copier);
    }
}

void copier_free(struct copier *copier)
{
    for (struct copied_table *table = copier->tables.items; copier->tables.count--; table++) {
        free(table->count);
        free(table->open);
        free(table->select);
        free(table->clear);
        free(table->insert);
        free(table->values);
    }
    array_destroy(&copier->tables);
}
