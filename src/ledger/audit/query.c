/* Reading the audit log, and recording who read a body. */
#include <sendonce/ledger/audit.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include <sendonce/base/json.h>
#include <sendonce/base/json_writer.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>

#include "../batch.h"
#include "../search/bloom_index.h"
#include "append.h"
#include "gap.h"
#include "recipient_scope.h"
#include "repeated_deferral.h"

#define EVENTS                                                                                     \
    "SELECT seq, time, event, id, actor, decompress(detail) FROM events WHERE seq BETWEEN ?1 AND ?2"
#define OF_OPERATION " AND operation = ?3"
#define OF_CLIENT                                                                                  \
    " AND (id IS NULL OR (SELECT client FROM operations WHERE number = operation) = ?3)"
#define OLDEST_FIRST " ORDER BY seq LIMIT 1024"
#define NEWEST_FIRST " ORDER BY seq DESC LIMIT 1024"
static constexpr int PAGE_SIZE_ROWS = 1024;

struct audit_cursor {
    struct ledger_reader *reader;
    struct audit_filter filter; /* `after` and `before` narrow as the cursor advances. */
    struct bloom_query bloom;
    struct recipient_scope *recipient_scope; /* May be nullptr. */
    struct buffer expanded_detail;
    bool is_related_range; /* The current range is one event from `filter.related`. */
};

static int compare_seqs(const void *left_item, const void *right_item)
{
    int64_t left = *(const int64_t *)left_item;
    int64_t right = *(const int64_t *)right_item;
    return (left > right) - (left < right);
}

void seq_list_sort(struct seq_list *seqs)
{
    if (seqs->count)
        qsort(seqs->items, seqs->count, sizeof *seqs->items, compare_seqs);
}

struct audit_cursor *audit_open(struct ledger_reader *reader, const struct audit_filter *filter)
{
    struct audit_cursor *cursor = NEW(struct audit_cursor);
    cursor->reader = reader;
    cursor->filter = *filter;
    if (!filter->before || filter->before > reader->metadata.seq)
        cursor->filter.before = reader->metadata.seq + 1;
    if (filter->after > reader->metadata.seq)
        cursor->filter.after = reader->metadata.seq;
    if (filter->operation)
        return cursor;

    int64_t first = db_query_number(reader->db, "SELECT min(seq) FROM events");
    if (filter->after < first - 1)
        cursor->filter.after = first - 1;
    cursor->bloom =
        (struct bloom_query){INDEX_EVENTS, .since = filter->since, .until = filter->until};
    tokens_add_text(&cursor->bloom.tokens, reader, FIELD_ACTOR, filter->actor);
    if (filter->names && !strpbrk(filter->names, ", "))
        tokens_add_text(&cursor->bloom.tokens, reader, FIELD_EVENT, filter->names);
    cursor->recipient_scope = recipient_scope_open(reader, filter->recipient_hint);
    return cursor;
}

static void advance_past(struct audit_filter *filter, int64_t seq)
{
    *(filter->newest_first ? &filter->before : &filter->after) = seq;
}

/* Narrows the range to the next related event, or to the events that precede it. */
static void split_at_related(struct audit_cursor *cursor, int64_t *min_number, int64_t *max_number)
{
    const struct seq_list *related = &cursor->filter.related;
    bool newest = cursor->filter.newest_first;
    cursor->is_related_range = false;
    for (size_t i = 0; i < related->count; i++) {
        int64_t seq = related->items[newest ? related->count - 1 - i : i];
        if (seq < *min_number || seq > *max_number)
            continue;
        cursor->is_related_range = seq == (newest ? *max_number : *min_number);
        if (newest)
            *min_number = cursor->is_related_range ? seq : seq + 1;
        else
            *max_number = cursor->is_related_range ? seq : seq - 1;
        return;
    }
}

/* Sets the next range of seq values to read. Returns false if none is left. */
static bool find_next_range(struct audit_cursor *cursor, int64_t *min_number, int64_t *max_number)
{
    struct audit_filter *filter = &cursor->filter;
    while ((*min_number = filter->after + 1) <= (*max_number = filter->before - 1)) {
        if (filter->operation) {
            split_at_related(cursor, min_number, max_number);
            return true;
        }
        int64_t block = (filter->newest_first ? *max_number : *min_number) / BLOCK_SIZE;
        if (*min_number < block * BLOCK_SIZE)
            *min_number = block * BLOCK_SIZE;
        if (*max_number >= (block + 1) * BLOCK_SIZE)
            *max_number = (block + 1) * BLOCK_SIZE - 1;
        if (bloom_may_match_block(&cursor->bloom, cursor->reader, block) &&
            recipient_scope_narrow(cursor->recipient_scope, min_number, max_number))
            return true;
        advance_past(filter, filter->newest_first ? *min_number : *max_number);
    }
    return false;
}

static struct db_rows query_events(const struct audit_cursor *cursor, int64_t min_number,
                                   int64_t max_number)
{
    const struct audit_filter *filter = &cursor->filter;
    struct db *db = cursor->reader->db;
    bool newest = filter->newest_first;
    if (filter->operation && !cursor->is_related_range)
        return db_query(
            db, newest ? EVENTS OF_OPERATION NEWEST_FIRST : EVENTS OF_OPERATION OLDEST_FIRST,
            DB_NUMBER(min_number), DB_NUMBER(max_number), DB_NUMBER(filter->operation));
    if (filter->client)
        return db_query(db, newest ? EVENTS OF_CLIENT NEWEST_FIRST : EVENTS OF_CLIENT OLDEST_FIRST,
                        DB_NUMBER(min_number), DB_NUMBER(max_number), DB_TEXT(filter->client));
    return db_query(db, newest ? EVENTS NEWEST_FIRST : EVENTS OLDEST_FIRST, DB_NUMBER(min_number),
                    DB_NUMBER(max_number));
}

/* For an event without an operation, such as an approval, a rule or a pause. */
static bool names_client(const struct audit_record *event, const char *client)
{
    json_auto_t *detail = event->detail ? json_loads(event->detail, 0, nullptr) : nullptr;
    return json_has_string(detail, json_has_string(detail, "scope", "client") ? "name" : "client",
                           client);
}

static bool matches_filter(const struct audit_filter *filter, const struct audit_record *event)
{
    return event->time >= filter->since && (!filter->until || event->time <= filter->until) &&
           (!filter->names || text_list_contains(filter->names, ", ", event->name)) &&
           (!filter->actor || strcmp(filter->actor, event->actor) == 0) &&
           (!filter->client || event->id || names_client(event, filter->client));
}

/* A gap that pruning left can span any number of blocks. */
static void skip_gap(struct audit_cursor *cursor)
{
    struct audit_filter *filter = &cursor->filter;
    struct event_gap gap;
    if (filter->newest_first && gap_find(cursor->reader, filter->before - 1, &gap))
        filter->before = MAX(gap.first_seq, filter->after + 1);
    else if (!filter->newest_first && gap_find(cursor->reader, filter->after + 1, &gap))
        filter->after = MIN(gap.last_seq, filter->before - 1);
}

/* Returns false if `visit` stopped the iteration. */
static bool visit_range(struct audit_cursor *cursor, int64_t min_number, int64_t max_number,
                        bool (*visit)(const struct audit_record *event, void *context),
                        void *context)
{
    struct db_rows rows = query_events(cursor, min_number, max_number);
    int count = 0;
    for (; db_next(&rows); count++) {
        struct audit_record event = {db_get_integer(&rows, 0), db_get_integer(&rows, 1),
                                     db_get_text(&rows, 2),    db_get_text(&rows, 3),
                                     db_get_text(&rows, 4),    db_get_text(&rows, 5)};
        advance_past(&cursor->filter, event.seq);
        if (!matches_filter(&cursor->filter, &event))
            continue;
        deferral_expand_detail(cursor->reader, &event, &cursor->expanded_detail);
        if (!visit(&event, context)) {
            db_finish(&rows);
            return false;
        }
    }
    if (count < PAGE_SIZE_ROWS)
        advance_past(&cursor->filter, cursor->filter.newest_first ? min_number : max_number);
    if (!count && !cursor->filter.operation)
        skip_gap(cursor);
    return true;
}

bool audit_step(struct audit_cursor *cursor,
                bool (*visit)(const struct audit_record *event, void *context), void *context)
{
    int64_t min_number = 0;
    int64_t max_number = 0;
    if (find_next_range(cursor, &min_number, &max_number))
        visit_range(cursor, min_number, max_number, visit, context);
    return cursor->filter.after + 1 < cursor->filter.before;
}

int64_t audit_get_position(const struct audit_cursor *cursor)
{
    return cursor->filter.newest_first ? cursor->filter.before : cursor->filter.after;
}

void audit_close(struct audit_cursor **cursor)
{
    if (*cursor) {
        tokens_destroy(&(*cursor)->bloom.tokens);
        recipient_scope_close(&(*cursor)->recipient_scope);
        buffer_destroy(&(*cursor)->expanded_detail);
    }
    free(*cursor);
    *cursor = nullptr;
}

void audit_for_each(struct ledger_reader *reader, const struct audit_filter *filter,
                    bool (*visit)(const struct audit_record *event, void *context), void *context)
{
    struct audit_cursor *cursor = audit_open(reader, filter);
    int64_t min_number = 0;
    int64_t max_number = 0;
    for (bool should_continue = true;
         should_continue && find_next_range(cursor, &min_number, &max_number);)
        should_continue = visit_range(cursor, min_number, max_number, visit, context);
    audit_close(&cursor);
}

bool audit_is_routine(const char *name)
{
    return text_list_contains("duplicate,lookup,body-read", ",", name);
}

bool audit_changed_since(struct ledger_reader *reader, int64_t operation, int64_t seq, int64_t wall)
{
    /* A future time means that the clock was set back, so it does not count as a recent change. */
    return db_query_number(
        reader->db,
        "SELECT seq FROM events WHERE operation = ?1"
        " AND (seq > ?2 OR (time > ?3 AND time <= ?4))"
        " AND event NOT IN ('duplicate', 'lookup', 'body-read', 'unconfirmed', 'attempt',"
        " 'delivery', 'assigned', 'noted') LIMIT 1",
        DB_NUMBER(operation), DB_NUMBER(seq), DB_NUMBER(wall), DB_NUMBER(reader->metadata.wall));
}

struct body_read_request {
    const struct operation *operation;
    const char *actor;
    const char *description;
};

static void record_body_read(struct batch *batch, void *argument)
{
    const struct body_read_request *request = argument;
    struct buffer *detail =
        audit_begin_event(batch, AUDIT_BODY_READ, request->operation, request->actor);
    json_write_string(detail, "what", request->description);
    audit_end_event(batch);
}

bool ledger_record_body_read(struct ledger *ledger, const struct operation *operation,
                             const char *actor, const char *description, struct error *error)
{
    return ledger_call(ledger, record_body_read,
                       &(struct body_read_request){operation, actor, description}, error);
}
