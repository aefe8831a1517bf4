/* Searches operations block by block. Each block is narrowed by the cheapest test first: its Bloom
 * filter, the table for the status, the text fields, and finally the loaded operations. */
#include <sendonce/ledger/search.h>

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>

#include "../operation/digests.h"
#include "match.h"
#include "tokenizer.h"

/* A shorter term would too often match an id prefix by accident. */
static constexpr int MIN_SEARCHED_ID_LENGTH = 8;
static constexpr int ROW_COST_PER_QUERY = 8;

/* A candidate's unmatched conditions: one bit for each term, and these two. */
#define UNMATCHED_RECIPIENT (UINT32_C(1) << MAX_SEARCH_TERMS)
#define RULED_OUT (UNMATCHED_RECIPIENT << 1)

struct search {
    struct ledger_reader *reader;
    const struct filter *filter;
    struct bloom_query bloom;
    char *terms[MAX_SEARCH_TERMS];
    size_t term_count;
    int64_t key_digest; /* 0 unless the filter has a key and a client. */
    int64_t floor;      /* Numbers from this one up to `before` are left. */
    int64_t before;
    int64_t rows_read;

    /* The current block. */
    int64_t min_number;
    int64_t max_number;
    uint32_t unmatched[BLOCK_SIZE];
    struct buffer words;
};

static void read_terms(struct search *search, const char *text)
{
    char *copy = string_copy(text);
    char *save_pointer = nullptr;
    for (char *term = strtok_r(copy, " \t", &save_pointer);
         term && search->term_count < MAX_SEARCH_TERMS;
         term = strtok_r(nullptr, " \t", &save_pointer)) {
        struct buffer words = {};
        tokenizer_append_words(&words, term);
        tokens_add_words(&search->bloom.tokens, search->reader, words.data);
        if (words.length > 1)
            search->terms[search->term_count++] = buffer_detach(&words);
        buffer_destroy(&words);
    }
    free(copy);
    if (!search->term_count)
        search->before = 0;
}

/* Returns the operation with the id prefix or attempt id `text`, or 0. */
static int64_t find_by_id_prefix(struct ledger_reader *reader, const char *text)
{
    struct error ignored;
    char id[ID_SIZE];
    int attempt = 0;
    if (attempt_id_parse(text, id, &attempt))
        text = id;
    return strlen(text) >= MIN_SEARCHED_ID_LENGTH ? operation_find(reader, text, &ignored) : 0;
}

struct search *search_open(struct ledger_reader *reader, const struct filter *filter,
                           int64_t before)
{
    struct search *search = NEW(struct search);
    search->reader = reader;
    search->filter = filter;
    search->bloom.since = filter->since;
    search->bloom.until = filter->until;
    search->key_digest =
        filter->client ? compute_key_digest(reader, filter->client, filter->key) : 0;
    search->floor = 1;
    search->before = before > reader->metadata.operation ? reader->metadata.operation + 1 : before;
    filter_add_tokens(filter, reader, &search->bloom.tokens);

    int64_t named = filter->terms ? find_by_id_prefix(reader, filter->terms) : 0;
    if (named) {
        search->floor = named;
        search->before = named < search->before ? named + 1 : named;
    } else if (filter->terms) {
        read_terms(search, filter->terms);
    }
    return search;
}

#define EXCEPTIONS_WITH_REASON(status)                                                             \
    " UNION ALL SELECT operation FROM exceptions WHERE status = '" status "'"                      \
    " AND operation BETWEEN ?1 AND ?2 AND reason = ?4"

/* Numbers that may have the filter's status and delivery kind, from `max_number` down. */
static struct db_rows query_numbers(struct search *search, int64_t min_number, int64_t max_number,
                                    int64_t limit)
{
    const struct filter *filter = search->filter;
    struct db *db = search->reader->db;
    search->rows_read += ROW_COST_PER_QUERY;
    if (filter->delivery)
        return db_query(db,
                        "SELECT operation FROM delivery_index WHERE operation BETWEEN ?1 AND ?2"
                        " AND kind = ?4 ORDER BY operation DESC LIMIT ?3",
                        DB_NUMBER(min_number), DB_NUMBER(max_number), DB_NUMBER(limit),
                        DB_NUMBER(filter->delivery));
    /* A rejected operation does not take its key, so the key's index lacks it. */
    if (filter->status == STATUS_COUNT && !filter->reason && search->key_digest)
        return db_query(
            db,
            "SELECT number FROM operations WHERE key_mark = ?4 AND number BETWEEN ?1 AND ?2"
            " UNION ALL SELECT operation FROM exceptions WHERE status = 'rejected'"
            " AND operation BETWEEN ?1 AND ?2 ORDER BY 1 DESC LIMIT ?3",
            DB_NUMBER(min_number), DB_NUMBER(max_number), DB_NUMBER(limit),
            DB_NUMBER(search->key_digest));
    if (filter->status == STATUS_COUNT && filter->reason)
        return db_query(
            db,
            "SELECT operation FROM queue WHERE operation BETWEEN ?1 AND ?2" EXCEPTIONS_WITH_REASON(
                "held") EXCEPTIONS_WITH_REASON("failed") EXCEPTIONS_WITH_REASON("discarded")
                EXCEPTIONS_WITH_REASON("rejected") " ORDER BY 1 DESC LIMIT ?3",
            DB_NUMBER(min_number), DB_NUMBER(max_number), DB_NUMBER(limit),
            DB_TEXT(reason_to_string(filter->reason)));
    const char *upstream = filter_get_queue_upstream(filter);
    switch (filter->status) {
    case STATUS_COUNT:
    case STATUS_SENT:
        return db_query(db,
                        "SELECT number FROM operations WHERE number BETWEEN ?1 AND ?2"
                        " ORDER BY number DESC LIMIT ?3",
                        DB_NUMBER(min_number), DB_NUMBER(max_number), DB_NUMBER(limit));
    case STATUS_QUEUED:
    case STATUS_SENDING:
        return db_query(db,
                        "SELECT operation FROM queue WHERE operation BETWEEN ?1 AND ?2"
                        " AND relay + 0 >= ?4 AND ?5 IN ('', upstream)"
                        " ORDER BY operation DESC LIMIT ?3",
                        DB_NUMBER(min_number), DB_NUMBER(max_number), DB_NUMBER(limit),
                        DB_NUMBER(filter->status == STATUS_SENDING),
                        DB_TEXT(upstream ? upstream : ""));
    default:
        return db_query(db,
                        "SELECT operation FROM exceptions WHERE operation BETWEEN ?1 AND ?2"
                        " AND status = ?4 AND (reason = ?5 OR (?5 = '' AND reason <> 'superseded'))"
                        " ORDER BY operation DESC LIMIT ?3",
                        DB_NUMBER(min_number), DB_NUMBER(max_number), DB_NUMBER(limit),
                        DB_TEXT(status_to_string(filter->status)),
                        DB_TEXT(reason_to_string(filter->reason)));
    }
}

/* Lowers `before` to just above the next operation that has the status and passes the Bloom filter.
 */
static bool seek_candidate(struct search *search)
{
    while (search->before > search->floor) {
        int64_t slice = (search->before - 1) / SLICE_SIZE;
        if (!bloom_may_match_slice(&search->bloom, search->reader, search->before - 1)) {
            search->before = slice * SLICE_SIZE;
            continue;
        }
        struct db_rows rows = query_numbers(search, search->floor, search->before - 1, 1);
        search->before = 0;
        while (db_next(&rows))
            search->before = db_get_integer(&rows, 0) + 1;
        if (search->before && (search->before - 1) / SLICE_SIZE == slice)
            return true;
    }
    return false;
}

static uint32_t *get_unmatched(struct search *search, int64_t number)
{
    search->rows_read++;
    return &search->unmatched[number % BLOCK_SIZE];
}

static void select_by_status(struct search *search, int64_t min_number, uint32_t unmatched)
{
    const struct filter *filter = search->filter;
    bool selects_all = filter->status == STATUS_COUNT && !filter->reason && !filter->delivery &&
                       !search->key_digest;
    search->max_number = search->before - 1;
    search->min_number = selects_all ? min_number : search->max_number;
    for (size_t i = 0; i < BLOCK_SIZE; i++)
        search->unmatched[i] = selects_all ? unmatched : RULED_OUT;
    if (selects_all)
        return;

    struct db_rows rows =
        filter->status == STATUS_SENT && !filter->delivery
            ? db_query(search->reader->db,
                       "SELECT operation FROM recipients WHERE operation BETWEEN ?1 AND ?2"
                       " AND status = 'sent'",
                       DB_NUMBER(min_number), DB_NUMBER(search->max_number))
            : query_numbers(search, min_number, search->max_number, INT32_MAX);
    while (db_next(&rows)) {
        int64_t number = db_get_integer(&rows, 0);
        *get_unmatched(search, number) = unmatched;
        search->min_number = number < search->min_number ? number : search->min_number;
    }
}

/* Clears from `unmatched` the terms that occur in `search->words`, and empties that buffer. */
static void find_terms(struct search *search, uint32_t *unmatched)
{
    for (size_t term = 0; term < search->term_count; term++)
        if (strstr(search->words.data, search->terms[term]))
            *unmatched &= ~(UINT32_C(1) << term);
    buffer_truncate(&search->words, 0);
}

static void check_operations(struct search *search)
{
    struct db_rows rows =
        document_query(search->reader->db, search->min_number, search->max_number);
    for (struct search_document row; document_next(&rows, &row);) {
        uint32_t *unmatched = get_unmatched(search, row.number);
        if (*unmatched == RULED_OUT || !filter_matches_document(search->filter, &row)) {
            *unmatched = RULED_OUT;
        } else if (search->term_count) {
            document_append_words(&row, &search->words);
            find_terms(search, unmatched);
        }
    }
}

static void check_recipients(struct search *search)
{
    struct db_rows rows =
        document_query_recipients(search->reader->db, search->min_number, search->max_number);
    while (db_next(&rows)) {
        uint32_t *unmatched = get_unmatched(search, db_get_integer(&rows, 0));
        if (*unmatched & UNMATCHED_RECIPIENT &&
            address_matches(search->filter->to, db_get_text(&rows, 1)))
            *unmatched &= ~UNMATCHED_RECIPIENT;
        if (*unmatched & (UNMATCHED_RECIPIENT - 1)) {
            tokenizer_append_words(&search->words, db_get_text(&rows, 1));
            find_terms(search, unmatched);
        }
    }
}

static bool has_matching_recipient(const struct search *search, const struct operation *operation)
{
    const struct filter *filter = search->filter;
    if (filter->status == STATUS_SENT && !filter->to &&
        operation_get_state(operation).status != STATUS_SENT)
        return false;
    for (size_t i = 0; i < operation->recipient_count; i++)
        if (filter_matches_recipient(filter, search->reader, operation, &operation->recipients[i]))
            return true;
    return false;
}

bool search_step(struct search *search,
                 bool (*visit)(const struct operation *operation, void *context), void *context)
{
    if (!seek_candidate(search))
        return false;
    int64_t start = (search->before - 1) / SLICE_SIZE * SLICE_SIZE;
    while (start % BLOCK_SIZE && bloom_may_match_slice(&search->bloom, search->reader, start - 1))
        start -= SLICE_SIZE;
    start = start < search->floor ? search->floor : start;
    uint32_t unmatched =
        ((UINT32_C(1) << search->term_count) - 1) | (search->filter->to ? UNMATCHED_RECIPIENT : 0);
    select_by_status(search, start, unmatched);
    if (search->term_count || filter_reads_fields(search->filter))
        check_operations(search);
    if (unmatched)
        check_recipients(search);

    for (bool should_continue = true; should_continue && search->before > start;) {
        if (search->unmatched[--search->before % BLOCK_SIZE])
            continue;
        search->rows_read += ROW_COST_PER_QUERY;
        struct operation *operation = operation_load(search->reader, search->before);
        if (operation && has_matching_recipient(search, operation))
            should_continue = visit(operation, context);
        operation_free(&operation);
    }
    return search->before > search->floor;
}

int64_t search_get_position(const struct search *search)
{
    return search->before;
}

int64_t search_get_rows_read(const struct search *search)
{
    return search->rows_read;
}

void search_close(struct search **search)
{
    if (!*search)
        return;
    for (size_t term = 0; term < (*search)->term_count; term++)
        free((*search)->terms[term]);
    tokens_destroy(&(*search)->bloom.tokens);
    buffer_destroy(&(*search)->words);
    free(*search);
    *search = nullptr;
}
