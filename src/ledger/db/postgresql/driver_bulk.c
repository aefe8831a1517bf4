/* Merges executions of a DB_BULK statement. PostgreSQL starts an executor and opens every index for
 * each statement, which costs more than writing one row. */
#include "driver_bulk.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

static constexpr size_t MAX_ROWS = 256;

/* Appends `text` with each parameter ?N replaced by the column pN. Returns their bit mask. */
static uint64_t append_with_columns(struct buffer *sql, const char *text, const char *end)
{
    uint64_t parameters = 0;
    for (; text < end; text++) {
        if (*text == '?')
            parameters |= UINT64_C(1) << (strtol(text + 1, nullptr, 10) - 1);
        buffer_append_byte(sql, *text == '?' ? 'p' : *text);
    }
    return parameters;
}

static void append_source(struct buffer *sql, const struct db_value *values)
{
    static const char *const type_names[] = {
        [DB_TYPE_NUMBER] = "bigint", [DB_TYPE_TEXT] = "text", [DB_TYPE_BLOB] = "bytea"};
    buffer_append_string(sql, " FROM (SELECT ");
    for (int i = 0; values[i].type != DB_TYPE_END; i++)
        buffer_format(sql, "%sunnest(CAST(?%d AS %s[])) AS p%d", i ? ", " : "", i + 1,
                      type_names[values[i].type], i + 1);
    buffer_append_string(sql, ") AS parameters");
}

static void rewrite_insert(struct buffer *sql, const char *text, const struct db_value *values)
{
    const char *row = strstr(text, " VALUES (");
    assert(row);
    buffer_format(sql, "%.*s SELECT ", (int)(row - text), text);
    append_with_columns(sql, row + strlen(" VALUES ("), strrchr(text, ')'));
    append_source(sql, values);
}

/* Joining on `ctid` leaves the planner no plan that scans the table, even if it was empty when the
 * statement was prepared. Returns the mask of the key's parameters. */
static uint64_t rewrite_change(struct buffer *sql, const char *text, enum bulk_kind kind,
                               const struct db_value *values)
{
    const char *table = text + strlen(kind == BULK_UPDATE ? "UPDATE " : "DELETE FROM ");
    const char *condition = strstr(text, " WHERE ");
    assert(condition);
    append_with_columns(sql, text, condition);
    buffer_format(sql, " %s (SELECT *, (SELECT ctid FROM %.*s",
                  kind == BULK_UPDATE ? "FROM" : "USING", (int)strcspn(table, " "), table);
    uint64_t key_parameters = append_with_columns(sql, condition, condition + strlen(condition));
    buffer_append_string(sql, ") AS row_id");
    append_source(sql, values);
    buffer_append_string(sql, " OFFSET 0) AS found WHERE ctid = row_id");
    return key_parameters;
}

struct bulk_write *bulk_write_new(const struct db_statement *source, const struct db_value *values)
{
    struct bulk_write *bulk = NEW(struct bulk_write);
    const char *text = source->sql + strlen(DB_BULK);
    struct buffer sql = {};
    bulk->source = source;
    bulk->kind = *text == 'I' ? BULK_INSERT : *text == 'U' ? BULK_UPDATE : BULK_DELETE;
    if (bulk->kind == BULK_INSERT)
        rewrite_insert(&sql, text, values);
    else
        bulk->key_parameters = rewrite_change(&sql, text, bulk->kind, values);
    bulk->statement.sql = bulk->sql = buffer_detach(&sql);
    while (values[bulk->column_count].type != DB_TYPE_END)
        bulk->column_count++;
    assert(bulk->column_count <= MAX_PARAMETERS);
    return bulk;
}

bool bulk_write_add(struct bulk_write *bulk, const struct db_value *values)
{
    uint64_t hash = 0;
    for (int i = 0; i < bulk->column_count; i++) {
        if (!(bulk->key_parameters >> i & 1))
            continue;
        hash = XXH3_64bits_withSeed(&values[i].number, sizeof values[i].number, hash);
        hash = XXH3_64bits_withSeed(values[i].bytes.data, values[i].bytes.length, hash);
    }
    /* One statement changes a row only once. */
    for (size_t i = 0; bulk->kind == BULK_UPDATE && i < bulk->key_hashes.count; i++)
        if (bulk->key_hashes.items[i] == hash)
            return false;
    if (bulk->key_hashes.count == MAX_ROWS)
        return false;
    array_push(&bulk->key_hashes, hash);
    for (int i = 0; i < bulk->column_count; i++)
        db_array_append(&bulk->columns[i], values[i]);
    return true;
}

void bulk_write_clear(struct bulk_write *bulk)
{
    bulk->key_hashes.count = 0;
    for (int i = 0; i < bulk->column_count; i++)
        db_array_clear(&bulk->columns[i]);
}

void bulk_write_free(struct bulk_write *bulk)
{
    for (int i = 0; i < bulk->column_count; i++)
        db_array_destroy(&bulk->columns[i]);
    array_destroy(&bulk->key_hashes);
    free(bulk->sql);
    free(bulk);
}
