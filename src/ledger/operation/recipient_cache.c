/* The revisions of long recipient lists, and the writer thread's cache of them. */
#include "recipient_cache.h"

#include <string.h>

#include <sendonce/base/memory.h>

#include "../ledger_state.h"

/* Reading a list of this length costs about as much as one transaction. */
static constexpr size_t MAX_UNCACHED_LENGTH = 100;
/* The newest list is kept even if it is larger. */
static constexpr size_t MAX_CACHE_SIZE = (size_t)32 << 20;
/* The approximate memory for a recipient, and for each byte of a header that is parsed as JSON. */
static constexpr size_t BYTES_PER_RECIPIENT = 140;
static constexpr size_t BYTES_PER_HEADER_BYTE = 16;

static bool is_long_list(const struct operation *operation)
{
    return operation->recipient_count > MAX_UNCACHED_LENGTH;
}

/* A counter would repeat after a rollback, and validate a copy that was never committed. */
void operation_update_revision(struct batch *batch, struct operation *operation)
{
    if (!is_long_list(operation))
        return;
    random_fill(&operation->revision, sizeof operation->revision);
    operation->revision |= 1;
    db_write(batch_get_db(batch), DB_BULK "UPDATE operations SET revision = ?2 WHERE number = ?1",
             DB_NUMBER(operation->number), DB_NUMBER(operation->revision));
}

bool operation_has_current_revision(struct batch *batch, const struct operation *operation)
{
    return is_long_list(operation) &&
           db_query_number(
               batch_get_db(batch),
               "SELECT count(*) FROM operations WHERE number = ?1 AND coalesce(revision, 0) = ?2",
               DB_NUMBER(operation->number), DB_NUMBER(operation->revision));
}

static void swap_recipients(struct operation *left, struct operation *right)
{
    const struct operation saved = *left;
    left->recipients = right->recipients;
    left->recipient_count = right->recipient_count;
    left->recipient_capacity = right->recipient_capacity;
    left->header_cache = right->header_cache;
    left->cached_header_size = right->cached_header_size;
    right->header_cache = saved.header_cache;
    right->cached_header_size = saved.cached_header_size;
    right->recipients = saved.recipients;
    right->recipient_count = saved.recipient_count;
    right->recipient_capacity = saved.recipient_capacity;
}

static size_t estimate_entry_size(const struct operation *operation)
{
    return operation->recipient_count * BYTES_PER_RECIPIENT +
           operation->cached_header_size * BYTES_PER_HEADER_BYTE;
}

static struct operation *remove_entry(struct recipient_cache *cache, size_t index)
{
    struct operation **items = cache->entries.items;
    struct operation *entry = items[index];
    memmove(items + index, items + index + 1,
            (--cache->entries.count - index) * sizeof(struct operation *));
    cache->size -= estimate_entry_size(entry);
    return entry;
}

/* Returns nullptr if `number` has no entry. */
static struct operation *take_entry(struct recipient_cache *cache, int64_t number)
{
    for (size_t i = 0; i < cache->entries.count; i++)
        if (cache->entries.items[i]->number == number)
            return remove_entry(cache, i);
    return nullptr;
}

static bool has_queued_recipient(const struct operation *operation)
{
    for (size_t i = operation->recipient_count; i-- > 0;)
        if (operation->recipients[i].state.status == STATUS_QUEUED)
            return true;
    return false;
}

void recipient_cache_store(struct batch *batch, struct operation *operation)
{
    if (!operation->revision || !has_queued_recipient(operation))
        return;
    struct recipient_cache *cache = &batch->ledger->recipient_cache;
    struct operation *entry = take_entry(cache, operation->number);
    operation_free(&entry);
    while (cache->entries.count && cache->size + estimate_entry_size(operation) > MAX_CACHE_SIZE) {
        entry = remove_entry(cache, 0);
        operation_free(&entry);
    }
    entry = NEW(struct operation);
    entry->number = operation->number;
    entry->revision = operation->revision;
    operation->submitted_count = operation->recipient_count;
    swap_recipients(entry, operation);
    cache->size += estimate_entry_size(entry);
    array_push(&cache->entries, entry);
}

void recipient_cache_load(struct batch *batch, struct operation *operation)
{
    if (!operation->revision)
        return;
    struct operation *source = take_entry(&batch->ledger->recipient_cache, operation->number);
    if (!source || source->revision != operation->revision) {
        operation_free(&source);
        source = operation_load(batch->reader, operation->number);
    }
    if (source) {
        operation->revision = source->revision;
        swap_recipients(operation, source);
    }
    operation_free(&source);
}

void recipient_cache_destroy(struct recipient_cache *cache)
{
    for (size_t i = 0; i < cache->entries.count; i++)
        operation_free(&cache->entries.items[i]);
    array_destroy(&cache->entries);
}
