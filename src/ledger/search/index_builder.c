/* Adding full blocks to the search index. The reading and hashing happen off the ledger thread. */
#include <sendonce/ledger/search.h>

#include <string.h>

#include <sendonce/base/clock.h>
#include <sendonce/ledger/task_lease.h>

#include "../batch.h"
#include "../direct_call.h"
#include "bloom_index.h"
#include "document.h"
#include "tokenizer.h"

/* Adjacent blocks share pages, so one commit for several writes much less. */
static constexpr int MAX_BLOCKS_PER_COMMIT = 16;

struct block_index_batch {
    struct block_index items[MAX_BLOCKS_PER_COMMIT];
    size_t count;
};

static void extend_time_range(struct block_index *entry, int64_t time)
{
    entry->earliest = time < entry->earliest ? time : entry->earliest;
    entry->latest = time > entry->latest ? time : entry->latest;
}

static void add_address(struct token_set *tokens, const struct ledger_reader *reader,
                        enum token_field field, const char *address)
{
    tokens_add_text(tokens, reader, field, address);
    tokens_add_text(tokens, reader, field, strrchr(address, '@'));
}

static void read_operations(struct ledger_reader *reader, struct block_index *entry,
                            struct token_set *tokens)
{
    int64_t min_number = entry->block * BLOCK_SIZE;
    struct buffer words = {};
    struct db_rows rows = document_query(reader->db, min_number, min_number + BLOCK_SIZE - 1);
    for (struct search_document row; document_next(&rows, &row);) {
        extend_time_range(entry, row.created);
        tokens->row = row.number;
        add_address(tokens, reader, FIELD_FROM, row.sender);
        tokens_add_text(tokens, reader, FIELD_CLIENT, row.client);
        tokens_add_text(tokens, reader, FIELD_UPSTREAM, row.upstream);
        tokens_add_text(tokens, reader, FIELD_KEY, row.key);
        tokens_add_text(tokens, reader, FIELD_LOOKALIKE, row.lookalike ? "" : nullptr);
        tokens_add(tokens, reader, FIELD_HASH, row.hash);
        buffer_truncate(&words, 0);
        document_append_words(&row, &words);
        tokens_add_words(tokens, reader, words.data);
    }
    rows = document_query_recipients(reader->db, min_number, min_number + BLOCK_SIZE - 1);
    while (db_next(&rows)) {
        const char *address = db_get_text(&rows, 1);
        tokens->row = db_get_integer(&rows, 0);
        add_address(tokens, reader, FIELD_TO, address);
        buffer_truncate(&words, 0);
        tokenizer_append_words(&words, address);
        tokens_add_words(tokens, reader, words.data);
    }
    buffer_destroy(&words);
}

static void read_events(struct ledger_reader *reader, struct block_index *entry,
                        struct token_set *tokens)
{
    int64_t min_number = entry->block * BLOCK_SIZE;
    struct db_rows rows =
        db_query(reader->db, "SELECT time, event, actor FROM events WHERE seq BETWEEN ?1 AND ?2",
                 DB_NUMBER(min_number), DB_NUMBER(min_number + BLOCK_SIZE - 1));
    while (db_next(&rows)) {
        extend_time_range(entry, db_get_integer(&rows, 0));
        tokens_add_text(tokens, reader, FIELD_EVENT, db_get_text(&rows, 1));
        tokens_add_text(tokens, reader, FIELD_ACTOR, db_get_text(&rows, 2));
    }
}

/* Adds entries, up to half of the batch, for the full blocks between `first` and `last`. */
static void plan_blocks(struct ledger_reader *reader, enum index_kind kind, int64_t first,
                        int64_t last, struct block_index_batch *entries)
{
    int64_t block = index_get_next_block(reader, kind);
    if (block < first / BLOCK_SIZE)
        block = first / BLOCK_SIZE;
    for (int i = 0; i < MAX_BLOCKS_PER_COMMIT / 2 && block < (last + 1) / BLOCK_SIZE; i++)
        entries->items[entries->count++] =
            (struct block_index){.kind = kind, .block = block++, .earliest = INT64_MAX};
}

static bool build_block(struct ledger_reader *reader, struct block_index *entry,
                        struct error *error)
{
    struct token_set tokens = {};
    reader_begin(reader);
    (entry->kind == INDEX_OPERATIONS ? read_operations : read_events)(reader, entry, &tokens);
    bool read = reader_end(reader, error);
    block_index_build(entry, &tokens);
    tokens_destroy(&tokens);
    return read;
}

void block_index_rebuild(struct ledger_reader *reader, int64_t block)
{
    if (block >= (reader->metadata.operation + 1) / BLOCK_SIZE)
        return;
    struct block_index entry = {.kind = INDEX_OPERATIONS, .block = block};
    struct token_set tokens = {};
    read_operations(reader, &entry, &tokens);
    block_index_build(&entry, &tokens);
    block_index_replace_filter(reader->db, &entry);
    tokens_destroy(&tokens);
    block_index_destroy(&entry);
}

static void store_blocks(struct batch *batch, void *argument)
{
    const struct block_index_batch *entries = argument;
    for (size_t i = 0; i < entries->count; i++)
        block_index_store(batch_get_db(batch), &entries->items[i]);
}

bool search_build_index(struct ledger *ledger, struct ledger_reader *reader, bool *more,
                        struct error *error)
{
    struct block_index_batch entries = {};
    reader_begin(reader);
    plan_blocks(reader, INDEX_OPERATIONS,
                db_query_number(reader->db, "SELECT min(number) FROM operations"),
                reader->metadata.operation, &entries);
    plan_blocks(reader, INDEX_EVENTS, db_query_number(reader->db, "SELECT min(seq) FROM events"),
                reader->metadata.seq, &entries);
    bool ok = reader_end(reader, error);
    *more = ok && entries.count && ledger_acquire_task_lease(ledger, "search", 10 * SECOND);
    if (!*more)
        return ok;

    for (size_t i = 0; i < entries.count && ok; i++)
        ok = build_block(reader, &entries.items[i], error);
    ok = ok && ledger_call_repeatable(ledger, store_blocks, nullptr, &entries, error);
    for (size_t i = 0; i < entries.count; i++)
        block_index_destroy(&entries.items[i]);
    return ok;
}
