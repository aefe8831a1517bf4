/* Finds a recipient's events through the search index of operations.
 *
 * An operation's events name only its own recipients, and pruning it erases their details. The
 * search advances in step with the scan of the log, so a pattern with many matches at most doubles
 * the cost. */
#include "recipient_scope.h"

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/array.h>
#include <sendonce/base/memory.h>
#include <sendonce/ledger/audit.h>
#include <sendonce/ledger/audit_event.h>
#include <sendonce/ledger/search.h>
#include <sendonce/mail/idn.h>

#include "../search/bloom_index.h"
#include "../store.h"

/* Bounds the memory. A pattern with more events is left to the scan. */
static constexpr size_t MAX_EVENT_COUNT = (size_t)1 << 20;
/* The events that name an address and belong to no operation. */
static const enum audit_event unattached_events[] = {AUDIT_APPROVED, AUDIT_FLOOD};

struct recipient_scope {
    struct ledger_reader *reader;
    struct filter filter;
    struct search *search; /* nullptr once it has ended. */
    int64_t scanned_count;
    bool is_complete;
    struct seq_list seqs; /* Ascending, once complete. */
    struct bloom_query unattached[COUNT_OF(unattached_events)];
};

struct recipient_scope *recipient_scope_open(struct ledger_reader *reader, const char *pattern)
{
    /* A `duplicate` event may spell an IDN differently from its operation. */
    const char *at_sign = pattern ? strrchr(pattern, '@') : nullptr;
    if (!at_sign || !at_sign[1] || idn_is_in_address(pattern))
        return nullptr;
    struct recipient_scope *scope = NEW(struct recipient_scope);
    scope->reader = reader;
    scope->filter = (struct filter){.status = STATUS_COUNT, .to = pattern};
    scope->search = search_open(reader, &scope->filter, INT64_MAX);
    for (size_t i = 0; i < COUNT_OF(unattached_events); i++) {
        scope->unattached[i].kind = INDEX_EVENTS;
        tokens_add_text(&scope->unattached[i].tokens, reader, FIELD_EVENT,
                        audit_event_to_string(unattached_events[i]));
    }
    return scope;
}

static bool add_events(const struct operation *operation, void *context)
{
    struct recipient_scope *scope = context;
    struct db_rows rows =
        db_query(scope->reader->db, "SELECT seq FROM events WHERE operation = ?1 LIMIT ?2",
                 DB_NUMBER(operation->number), DB_NUMBER(MAX_EVENT_COUNT));
    while (db_next(&rows))
        array_push(&scope->seqs, db_get_integer(&rows, 0));
    return scope->seqs.count < MAX_EVENT_COUNT;
}

static bool record_match(const struct audit_record *, void *is_found)
{
    *(bool *)is_found = true;
    return false;
}

/* A salvaged ledger may have the events of operations that were lost. */
static bool was_salvaged(struct ledger_reader *reader)
{
    bool is_found = false;
    audit_for_each(reader, &(struct audit_filter){.names = audit_event_to_string(AUDIT_SALVAGED)},
                   record_match, &is_found);
    return is_found;
}

static void advance_search(struct recipient_scope *scope)
{
    while (scope->search && search_get_rows_read(scope->search) < scope->scanned_count) {
        bool has_more = search_step(scope->search, add_events, scope);
        bool is_full = scope->seqs.count >= MAX_EVENT_COUNT;
        if (has_more && !is_full)
            continue;
        search_close(&scope->search);
        scope->is_complete = !is_full && !was_salvaged(scope->reader);
        seq_list_sort(&scope->seqs);
    }
}

/* Returns the index of the first item that is at least `seq`. */
static size_t find_lower_bound(const struct seq_list *seqs, int64_t seq)
{
    size_t low = 0;
    for (size_t high = seqs->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (seqs->items[middle] < seq)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool recipient_scope_narrow(struct recipient_scope *scope, int64_t *min_seq, int64_t *max_seq)
{
    if (!scope)
        return true;
    advance_search(scope);
    scope->scanned_count += *max_seq - *min_seq + 1;
    if (!scope->is_complete)
        return true;
    for (size_t i = 0; i < COUNT_OF(unattached_events); i++)
        if (bloom_may_match_block(&scope->unattached[i], scope->reader, *min_seq / BLOCK_SIZE))
            return true;
    size_t first = find_lower_bound(&scope->seqs, *min_seq);
    size_t end = find_lower_bound(&scope->seqs, *max_seq + 1);
    if (first == end)
        return false;
    *min_seq = scope->seqs.items[first];
    *max_seq = scope->seqs.items[end - 1];
    return true;
}

void recipient_scope_close(struct recipient_scope **pointer)
{
    struct recipient_scope *scope = *pointer;
    if (!scope)
        return;
    search_close(&scope->search);
    array_destroy(&scope->seqs);
    for (size_t i = 0; i < COUNT_OF(unattached_events); i++)
        tokens_destroy(&scope->unattached[i].tokens);
    free(scope);
    *pointer = nullptr;
}
