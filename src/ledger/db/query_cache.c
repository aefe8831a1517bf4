/* The query cache: results by statement and parameter values, within one transaction. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>

#include "driver.h"

struct cache_entry {
    struct buffer key;
    struct db_rows rows;
    int64_t pass; /* In which the query was queued. */
};

static void append_key(struct buffer *key, const char *sql, const struct db_value *values)
{
    buffer_append(key, (const void *)&sql, sizeof sql);
    for (const struct db_value *value = values; value->type != DB_TYPE_END; value++) {
        const int64_t fields[] = {value->null, value->number, (int64_t)value->bytes.length};
        buffer_append(key, fields, sizeof fields);
        buffer_append(key, value->bytes.data, value->bytes.length);
    }
}

static int compare_entries(const void *left_entry, const void *right_entry)
{
    const struct buffer *left = &((const struct cache_entry *)left_entry)->key;
    const struct buffer *right = &((const struct cache_entry *)right_entry)->key;
    if (left->length != right->length)
        return left->length < right->length ? -1 : 1;
    return memcmp(left->data, right->data, left->length);
}

static void free_entry(void *pointer)
{
    struct cache_entry *entry = pointer;
    db_finish(&entry->rows);
    buffer_destroy(&entry->key);
    free(entry);
}

/* Returns a new entry, without rows, if there is none. */
static struct cache_entry *find_or_add_entry(struct query_cache *cache, const char *sql,
                                             const struct db_value *values)
{
    struct cache_entry *entry = NEW(struct cache_entry);
    append_key(&entry->key, sql, values);
    struct cache_entry **node =
        (struct cache_entry **)tsearch(entry, &cache->entries, compare_entries);
    if (!node)
        abort();
    if (*node != entry)
        free_entry(entry);
    return *node;
}

struct db_rows query_cache_get_rows(struct db *db, const char *sql, const struct db_value *values)
{
    struct query_cache *cache = &db->query_cache;
    struct cache_entry *entry = find_or_add_entry(cache, sql, values);
    if (!entry->rows.handle) {
        entry->rows = db_query_async_values(db, sql, values);
        entry->pass = cache->pass;
    }
    bool is_miss = entry->pass == cache->pass;
    cache->has_miss |= is_miss;
    return (struct db_rows){
        .db = db, .handle = is_miss ? nullptr : entry->rows.handle, .row = -1, .is_cached = true};
}

void query_cache_evict_values(struct db *db, const char *sql, const struct db_value *values)
{
    if (db->query_cache.is_active)
        db_finish(&find_or_add_entry(&db->query_cache, sql, values)->rows);
}

void query_cache_prefetch(struct db *db, void (*step)(void *argument), void *argument)
{
    struct query_cache *cache = &db->query_cache;
    cache->pass++;
    cache->has_miss = false;
    cache->is_active = db->shared;
    step(argument);
    cache->is_active = false;
}

bool query_cache_run(struct db *db, void (*step)(void *argument), void *argument)
{
    int pass_count = 0;
    do {
        query_cache_prefetch(db, step, argument);
        pass_count++;
    } while (db->query_cache.has_miss && !db->failed);
    return pass_count > 1;
}

bool query_cache_is_incomplete(const struct db *db)
{
    return db->query_cache.is_active && db->query_cache.has_miss;
}

void query_cache_clear(struct db *db)
{
    if (db->query_cache.entries)
        tdestroy(db->query_cache.entries, free_entry);
    db->query_cache.entries = nullptr;
}
