/* Redacts event details, and checks that each redaction is listed. */
#include "redaction.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include <jansson.h>

#include <sendonce/base/array.h>
#include <sendonce/base/json.h>
#include <sendonce/base/json_writer.h>
#include <sendonce/base/memory.h>
#include <sendonce/ledger/callback_queue.h>

#include "chain.h"

static constexpr int MAX_EVENTS_PER_STEP = 256;
#define DETAILS "SELECT seq, event, salt, decompress(detail) FROM events WHERE detail IS NOT NULL"

struct redacted_event {
    int64_t seq;
    struct digest digest;
};

/* Appends the ranges that the event lists, and returns the checkpoint that it records, or 0. */
static int64_t parse_redaction_list(struct span event, struct span detail,
                                    struct seq_ranges *ranges)
{
    if (!span_equal_ignore_case(event, "erased") && !span_equal_ignore_case(event, "pruned"))
        return 0;
    json_t *parsed = json_loadb(detail.data, detail.length, 0, nullptr);
    size_t i;
    const json_t *pair;
    json_array_foreach (json_object_get(parsed, "blanked"), i, pair) {
        struct seq_range range = {json_integer_value(json_array_get(pair, 0)),
                                  json_integer_value(json_array_get(pair, 1))};
        array_push(ranges, range);
    }
    int64_t checkpoint = json_get_integer(parsed, "checkpoint");
    json_decref(parsed);
    return checkpoint;
}

/* If a redacted event lists redactions itself, they move to the new list. */
static size_t redact_rows(struct redactions *redactions, struct db_rows rows)
{
    struct redacted_event found[MAX_EVENTS_PER_STEP];
    size_t count = 0;
    for (; db_next(&rows); count++) {
        struct span detail = db_get_blob(&rows, 3);
        found[count] = (struct redacted_event){db_get_integer(&rows, 0),
                                               chain_hash_detail(db_get_blob(&rows, 2), detail)};
        parse_redaction_list(db_get_blob(&rows, 1), detail, &redactions->ranges);
    }
    for (const struct redacted_event *event = found; event < found + count; event++) {
        db_write(rows.db, "UPDATE events SET detail = NULL, salt = ?2 WHERE seq = ?1",
                 DB_NUMBER(event->seq), DB_BLOB(event->digest.bytes, DIGEST_SIZE));
        array_push(&redactions->ranges, {event->seq, event->seq});
    }
    redactions->count += count;
    return count;
}

bool redactions_add_event(struct redactions *redactions, struct batch *batch, int64_t seq)
{
    callback_queue_catch_up(batch);
    return redact_rows(redactions,
                       db_query(batch_get_db(batch), DETAILS " AND seq = ?1", DB_NUMBER(seq)));
}

bool redactions_add_operation(struct redactions *redactions, struct batch *batch, int64_t operation,
                              const char *except)
{
    callback_queue_catch_up(batch);
    struct db_rows rows =
        db_query(batch_get_db(batch), DETAILS " AND operation = ?1 AND event <> ?2 LIMIT ?3",
                 DB_NUMBER(operation), DB_TEXT(except), DB_NUMBER(MAX_EVENTS_PER_STEP));
    return redact_rows(redactions, rows) < MAX_EVENTS_PER_STEP;
}

static bool has_events(struct db *db, struct seq_range range)
{
    return db_query_number(db, "SELECT seq FROM events WHERE seq BETWEEN ?1 AND ?2 LIMIT 1",
                           DB_NUMBER(range.first), DB_NUMBER(range.last));
}

void redactions_inherit_listings(struct redactions *redactions, struct batch *batch,
                                 struct seq_range deleted)
{
    struct db *db = batch_get_db(batch);
    struct seq_ranges listed = {};
    struct db_rows rows =
        db_query(db, DETAILS " AND seq BETWEEN ?1 AND ?2 AND event IN ('erased', 'pruned')",
                 DB_NUMBER(deleted.first), DB_NUMBER(deleted.last));
    while (db_next(&rows))
        parse_redaction_list(db_get_blob(&rows, 1), db_get_blob(&rows, 3), &listed);
    for (size_t i = 0; i < listed.count; i++) {
        struct seq_range range = {listed.items[i].first,
                                  MIN(listed.items[i].last, deleted.first - 1)};
        if (range.first <= range.last && has_events(db, range))
            array_push(&redactions->ranges, range);
    }
    array_destroy(&listed);
}

bool redactions_are_full(const struct redactions *redactions)
{
    return redactions->count >= MAX_EVENTS_PER_STEP;
}

static int compare_ranges(const void *left, const void *right)
{
    int64_t one = ((const struct seq_range *)left)->first;
    int64_t other = ((const struct seq_range *)right)->first;
    return (one > other) - (one < other);
}

void redactions_write_ranges(struct redactions *redactions, struct buffer *detail)
{
    size_t count = redactions->ranges.count;
    struct seq_range *ranges = redactions->ranges.items;
    if (!count)
        return;
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    json_write_open(detail, "blanked", '[');
    for (size_t i = 0; i < count;) {
        struct seq_range merged = ranges[i];
        while (++i < count && ranges[i].first - 1 <= merged.last)
            merged.last = ranges[i].last > merged.last ? ranges[i].last : merged.last;
        json_write_open(detail, nullptr, '[');
        json_write_integer(detail, nullptr, merged.first);
        json_write_integer(detail, nullptr, merged.last);
        json_write_close(detail, ']');
    }
    json_write_close(detail, ']');
    array_destroy(&redactions->ranges);
    redactions->count = 0;
}

static void clear_range(struct unlisted_redactions *unlisted, struct seq_range range)
{
    int64_t *seqs = unlisted->seqs.items;
    size_t low = 0;
    for (size_t high = unlisted->seqs.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (llabs(seqs[middle]) < range.first)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < unlisted->seqs.count && llabs(seqs[low]) <= range.last; low++)
        seqs[low] = -llabs(seqs[low]);
}

void unlisted_add_event(struct unlisted_redactions *unlisted, int64_t seq, struct span event,
                        struct span detail)
{
    if (!detail.data) {
        array_push(&unlisted->seqs, seq);
        return;
    }
    struct seq_ranges listed = {};
    int64_t checkpoint = parse_redaction_list(event, detail, &listed);
    if (checkpoint > unlisted->checkpoint)
        unlisted->checkpoint = checkpoint;
    for (size_t i = 0; i < listed.count; i++)
        clear_range(unlisted, listed.items[i]);
    array_destroy(&listed);
}

int64_t unlisted_find_first(struct unlisted_redactions *unlisted, struct ledger_reader *reader,
                            int64_t last)
{
    struct db_rows rows = db_query(
        reader->db, DETAILS " AND seq > ?1 AND event IN ('erased', 'pruned')", DB_NUMBER(last));
    while (db_next(&rows))
        unlisted_add_event(unlisted, db_get_integer(&rows, 0), db_get_blob(&rows, 1),
                           db_get_blob(&rows, 3));
    /* An event may have been pruned during verification, with the event that listed it. */
    for (size_t i = 0; i < unlisted->seqs.count; i++) {
        int64_t seq = unlisted->seqs.items[i];
        if (seq > 0 && has_events(reader->db, (struct seq_range){seq, seq}))
            return seq;
    }
    return 0;
}
