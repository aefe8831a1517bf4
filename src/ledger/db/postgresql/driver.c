/* The PostgreSQL driver's statements and results. Statements are pipelined: only reading a result,
 * or the commit, waits for the server. */
#include <assert.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/digest.h>

#include "../array.h"
#include "driver_state.h"

static constexpr size_t MAX_UNSENT_BYTES = (size_t)4 << 20;
static constexpr int STATEMENT_OVERHEAD = 128;
static constexpr Oid OID_NUMERIC = 1700;

/* The classes are data exception, constraint violation, program limit, PL/pgSQL error, and corrupt
 * data or index. */
static const char *const data_error_states[] = {"22", "23", "54", "P0", "XX001", "XX002", nullptr};
/* A serialization failure, a deadlock, a full lock table, or a lock timeout. */
static const char *const conflict_states[] = {"40001", "40P01", "53200", LOCK_TIMED_OUT, nullptr};

static bool matches_state(const char *sqlstate, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        if (strncmp(sqlstate, *prefixes, strlen(*prefixes)) == 0)
            return true;
    return false;
}

bool postgresql_flush(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    struct pipeline *pipeline = &postgresql->pipeline;
    struct error error;
    if (!db->failed && !pipeline_exchange(pipeline, &error)) {
        db->is_data_error = matches_state(pipeline->state, data_error_states);
        /* A connection that died while idle fails in the first exchange. */
        db->has_conflict = matches_state(pipeline->state, conflict_states) ||
                           (postgresql->is_begin_pending && !db->is_data_error);
        db_fail(db, "%s", error.text);
    }
    postgresql->is_begin_pending = false;
    return !db->failed;
}

static void replace_all(struct buffer *text, const char *old, const char *new)
{
    struct buffer out = {};
    const char *remaining = buffer_get_string(text);
    for (const char *found; (found = strstr(remaining, old)); remaining = found + strlen(old)) {
        buffer_append(&out, remaining, (size_t)(found - remaining));
        buffer_append_string(&out, new);
    }
    buffer_append_string(&out, remaining);
    buffer_destroy(text);
    *text = out;
}

static void prepare_statement(struct db *db, struct db_statement *statement, const char *name,
                              const struct db_value *values, int count)
{
    Oid types[MAX_PARAMETERS];
    for (int i = 0; i < count; i++)
        types[i] = db_type_get_oid(values[i].type);
    struct buffer sql = {};
    buffer_append_string(&sql, statement->sql);
    replace_all(&sql, "?", "$");
    replace_all(&sql, "/*+", "");
    replace_all(&sql, "+*/", "");
    struct pipeline *pipeline = &postgresql_from_db(db)->pipeline;
    PQsendPrepare(pipeline->connection, name, sql.data, count, types);
    pipeline_expect_result(pipeline, nullptr);
    buffer_destroy(&sql);
    statement->prepared = statement;
}

static void queue_statement(struct db *db, struct db_statement *statement,
                            const struct db_value *values, struct pipeline_result *result)
{
    struct pipeline *pipeline = &postgresql_from_db(db)->pipeline;
    uint64_t numbers[MAX_PARAMETERS];
    const char *bytes[MAX_PARAMETERS];
    int lengths[MAX_PARAMETERS];
    int formats[MAX_PARAMETERS];
    int count = 0;
    for (; values[count].type != DB_TYPE_END; count++) {
        assert(count < MAX_PARAMETERS);
        const struct db_value *value = &values[count];
        numbers[count] = htobe64((uint64_t)value->number);
        struct span span = value->type == DB_TYPE_NUMBER
                               ? (struct span){(const char *)&numbers[count], sizeof *numbers}
                               : value->bytes;
        bytes[count] = value->null ? nullptr : span.data;
        lengths[count] = (int)span.length;
        formats[count] = 1;
        pipeline->unsent += span.length;
    }
    pipeline->unsent += STATEMENT_OVERHEAD;

    uintptr_t address = (uintptr_t)statement;
    char name[2 * sizeof address + 1];
    hex_encode(&address, sizeof address, name);
    if (!statement->prepared)
        prepare_statement(db, statement, name, values, count);
    if (!PQsendQueryPrepared(pipeline->connection, name, count, bytes, lengths, formats, 1)) {
        /* libpq sends large values at once, and so finds a connection that died while idle. */
        db->has_conflict |= !db->failed && postgresql_from_db(db)->is_begin_pending;
        db_fail(db, "PostgreSQL: the connection was lost");
    }
    pipeline_expect_result(pipeline, result);
}

/* A single execution also uses the merged statement, so that each is prepared only once. */
static void queue_bulk_writes(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    for (enum bulk_kind kind = 0; postgresql->bulk_size && kind < BULK_KIND_COUNT; kind++) {
        for (size_t i = 0; i < postgresql->bulk_writes.count; i++) {
            struct bulk_write *bulk = postgresql->bulk_writes.items[i];
            if (bulk->kind != kind || !bulk->key_hashes.count)
                continue;
            struct db_value values[MAX_PARAMETERS + 1] = {};
            for (int column = 0; column < bulk->column_count; column++)
                values[column] = db_array_get_value(&bulk->columns[column]);
            queue_statement(db, &bulk->statement, values, nullptr);
            bulk_write_clear(bulk);
        }
    }
    postgresql->bulk_size = 0;
}

static void add_bulk_write(struct db *db, const struct db_statement *statement,
                           const struct db_value *values)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    size_t index = 0;
    while (index < postgresql->bulk_writes.count &&
           postgresql->bulk_writes.items[index]->source != statement)
        index++;
    if (index == postgresql->bulk_writes.count)
        array_push(&postgresql->bulk_writes, bulk_write_new(statement, values));
    while (!bulk_write_add(postgresql->bulk_writes.items[index], values))
        queue_bulk_writes(db);
    for (; values->type != DB_TYPE_END; values++)
        postgresql->bulk_size += sizeof values->number + values->bytes.length;
}

static void run_write(struct db *db, struct db_statement *statement, const struct db_value *values)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    postgresql_take_write_lock(db);
    if (db->failed)
        return;
    if (strncmp(statement->sql, DB_BULK, strlen(DB_BULK)) == 0) {
        add_bulk_write(db, statement, values);
    } else {
        queue_bulk_writes(db);
        queue_statement(db, statement, values, nullptr);
    }
    postgresql->writes++;
    if (postgresql->pipeline.unsent + postgresql->bulk_size > MAX_UNSENT_BYTES) {
        queue_bulk_writes(db);
        postgresql_flush(db);
    }
}

static void *queue_query(struct db *db, struct db_statement *statement,
                         const struct db_value *values)
{
    struct pipeline_result *result = NEW(struct pipeline_result);
    queue_bulk_writes(db);
    queue_statement(db, statement, values, result);
    return result;
}

static void *run_query(struct db *db, struct db_statement *statement, const struct db_value *values)
{
    postgresql_take_write_lock(db);
    if (db->failed)
        return nullptr;
    void *result = queue_query(db, statement, values);
    postgresql_flush(db);
    return result;
}

static const PGresult *get_result(const struct db_rows *rows)
{
    return ((const struct pipeline_result *)rows->handle)->rows;
}

static bool next_row(struct db_rows *rows)
{
    const struct pipeline_result *result = rows->handle;
    return (!result->is_pending || postgresql_flush(rows->db)) &&
           rows->row < PQntuples(result->rows);
}

static void finish_rows(struct db_rows *rows)
{
    pipeline_free_result(&postgresql_from_db(rows->db)->pipeline, rows->handle);
}

static struct span column_blob(struct db_rows *rows, int column)
{
    const PGresult *result = get_result(rows);
    if (PQgetisnull(result, rows->row, column))
        return (struct span){};
    return (struct span){PQgetvalue(result, rows->row, column),
                         (size_t)PQgetlength(result, rows->row, column)};
}

static const char *column_text(struct db_rows *rows, int column)
{
    return column_blob(rows, column).data;
}

static int64_t read_signed(const char *bytes, size_t length)
{
    uint64_t number = length && (*bytes & 0x80) ? UINT64_MAX : 0;
    for (size_t i = 0; i < length; i++)
        number = number << 8 | (unsigned char)bytes[i];
    return (int64_t)number;
}

static int64_t column_number(struct db_rows *rows, int column)
{
    struct span value = column_blob(rows, column);
    if (!value.data)
        return 0;
    if (PQftype(get_result(rows), column) != OID_NUMERIC)
        return read_signed(value.data, value.length);

    /* A sum: a count, a weight, a sign and a scale, then digits of base 10,000, two bytes each. */
    int64_t digits = read_signed(value.data, 2);
    int64_t number = 0;
    for (int64_t i = 0; i <= read_signed(value.data + 2, 2); i++)
        number = number * 10000 + (i < digits ? read_signed(value.data + 8 + 2 * i, 2) : 0);
    return read_signed(value.data + 4, 2) ? -number : number;
}

static void run_script(struct db *db, const char *script)
{
    struct buffer sql = {};
    buffer_append_string(&sql, script);
    replace_all(&sql, " INTEGER", " BIGINT");
    replace_all(&sql, " BLOB", " BYTEA");
    replace_all(&sql, " TEXT", " TEXT COLLATE \"C\"");
    replace_all(&sql, " WITHOUT ROWID", "");
    struct error error;
    queue_bulk_writes(db);
    if (postgresql_flush(db) &&
        !pipeline_script(&postgresql_from_db(db)->pipeline, sql.data, &error))
        db_fail(db, "%s", error.text);
    buffer_destroy(&sql);
}

static bool has_table(struct db *db, const char *name)
{
    return db_query_number(db,
                           "SELECT count(*) FROM pg_tables"
                           " WHERE schemaname = current_schema() AND tablename = CAST(?1 AS name)",
                           DB_TEXT(name));
}

static void close_db(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    if (postgresql->commits && postgresql->pipeline.connection) {
        db_write(db, "DELETE FROM writers WHERE writer = ?1", DB_NUMBER(postgresql->writer));
        postgresql_flush(db);
    }
    pipeline_close(&postgresql->pipeline);
    for (size_t i = 0; i < postgresql->bulk_writes.count; i++)
        bulk_write_free(postgresql->bulk_writes.items[i]);
    array_destroy(&postgresql->bulk_writes);
    free((char *)postgresql->options.url);
    free(postgresql);
}

static const struct db_driver driver = {
    .begin = postgresql_begin,
    .begin_async = postgresql_begin_async,
    .begin_autocommit = postgresql_begin_autocommit,
    .get_reserved_number = postgresql_get_reserved_number,
    .end = postgresql_end,
    .run_maintenance = postgresql_run_maintenance,
    .write = run_write,
    .query = run_query,
    .prepare_write = postgresql_take_write_lock,
    .query_async = queue_query,
    .next = next_row,
    .finish = finish_rows,
    .number = column_number,
    .text = column_text,
    .blob = column_blob,
    .script = run_script,
    .has_table = has_table,
    .close = close_db,
};

struct db *postgresql_open(const struct ledger_options *options, struct error *error)
{
    struct postgresql_db *postgresql = NEW(struct postgresql_db);
    struct db *db = &postgresql->db;
    db->driver = &driver;
    db->shared = true;
    postgresql->options = *options;
    postgresql->options.url = string_copy(options->url);
    random_fill(&postgresql->writer, sizeof postgresql->writer);
    if (!postgresql_ensure_connection(postgresql, error)) {
        error_set(error, "cannot open the ledger: %s", error->text);
        db_close(&db);
    }
    return db;
}
