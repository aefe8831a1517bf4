/* Verifies the audit log's hash chain page by page, while the relay keeps appending. */
#include <sendonce/ledger/audit.h>

#include <inttypes.h>
#include <string.h>

#include "../store.h"
#include "chain.h"
#include "gap.h"
#include "redaction.h"

struct chain_check {
    struct ledger_reader *reader;
    struct verification *verification;
    struct chain_head reached; /* The last valid event. */
    int64_t checkpoint;
    bool passed_saved_head;
    struct unlisted_redactions unlisted;
};

struct stored_event {
    struct chain_link link;
    int64_t operation;
    struct span detail; /* Its `data` is nullptr once it is erased. */
    struct digest chain;
};

static struct db_rows query_page(struct ledger_reader *reader, int64_t after, int64_t last)
{
    return db_query(reader->db,
                    "SELECT seq, time, event, id, actor, decompress(detail), salt, chain, operation"
                    " FROM events WHERE seq > ?1 AND seq <= ?2 ORDER BY seq LIMIT 4096",
                    DB_NUMBER(after), DB_NUMBER(last));
}

/* Uses the stored length, so that bytes after an embedded NUL are also verified. */
static struct span column_get_span(struct db_rows *rows, int column)
{
    struct span text = db_get_blob(rows, column);
    return text.data ? text : span_from_string("");
}

static struct stored_event read_stored_event(struct db_rows *rows)
{
    struct span detail = db_get_blob(rows, 5);
    return (struct stored_event){
        .link = {.seq = db_get_integer(rows, 0),
                 .time = db_get_integer(rows, 1),
                 .event = column_get_span(rows, 2),
                 .id = column_get_span(rows, 3),
                 .actor = column_get_span(rows, 4),
                 .detail = detail.data ? chain_hash_detail(db_get_blob(rows, 6), detail)
                                       : column_get_digest(rows, 6)},
        .operation = db_get_integer(rows, 8),
        .detail = detail,
        .chain = column_get_digest(rows, 7),
    };
}

static void report_break(struct chain_check *check, enum chain_status kind, int64_t seq,
                         const char *text)
{
    check->verification->status = kind;
    check->verification->failed_seq = seq;
    error_set(&check->verification->error, "event %" PRId64 " %s", seq, text);
}

static void advance_to(struct chain_check *check, struct chain_head position)
{
    const struct chain_head *saved_head = check->verification->saved_head;
    check->reached = position;
    if (!saved_head || saved_head->seq != position.seq)
        return;
    check->passed_saved_head = true;
    if (!digest_equal(&saved_head->chain, &position.chain))
        report_break(
            check, CHAIN_REWRITTEN, position.seq,
            "does not have the given head: the log was rewritten at or before it, or the head is "
            "another ledger's");
}

/* The chain covers the id but not the `operation` column, which selects the timeline that shows the
 * event. */
static bool has_matching_operation(const struct ledger_reader *reader,
                                   const struct stored_event *event)
{
    char id[ID_SIZE] = "";
    if (event->link.id.length != ID_LENGTH)
        return !event->operation;
    memcpy(id, event->link.id.data, ID_LENGTH);
    return event->operation && id_next_number(reader->id_permutation_key, id, event->operation,
                                              &(uint64_t){}) == event->operation;
}

/* Advances over the gap that contains the next event, if there is one and it is listed. */
static void cross_gap(struct chain_check *check)
{
    struct event_gap gap;
    if (!gap_find(check->reader, check->reached.seq + 1, &gap))
        return;
    /* Pruning may extend a gap over events that were already verified. */
    bool is_extended =
        gap.first_seq <= check->reached.seq && gap.listed_by > check->verification->head.seq;
    enum gap_listing listing = gap_check_listing(check->reader, &gap, &check->reached.chain);
    if (listing == GAP_LISTED || (is_extended && listing == GAP_LISTED_WITH_OTHER_HASH)) {
        check->verification->pruned += gap.last_seq - check->reached.seq;
        advance_to(check, (struct chain_head){gap.last_seq, gap.last_chain});
    } else if (listing == GAP_LISTED_WITH_OTHER_HASH) {
        report_break(
            check, CHAIN_REWRITTEN, check->reached.seq,
            "does not have the hash that a `pruned` event lists for it: the log was rewritten at or near it");
    }
}

static void check_event(struct chain_check *check, const struct stored_event *event)
{
    if (event->link.seq != check->reached.seq + 1)
        cross_gap(check);
    if (check->verification->status)
        return;
    int64_t expected = check->reached.seq + 1;
    struct digest chain = chain_extend(&check->reached.chain, &event->link);
    if (event->link.seq != expected) {
        report_break(check, CHAIN_REMOVED, expected, "was removed");
    } else if (memcmp(&chain, &event->chain, sizeof chain) != 0 ||
               !has_matching_operation(check->reader, event)) {
        report_break(check, CHAIN_EDITED, expected, "was edited");
    } else {
        check->verification->checked++;
        check->verification->erased += !event->detail.data;
        unlisted_add_event(&check->unlisted, expected, event->link.event, event->detail);
        advance_to(check, (struct chain_head){expected, chain});
    }
}

/* Pruning may move the checkpoint between pages. */
static void skip_pruned(struct chain_check *check)
{
    struct db_rows rows =
        db_query(check->reader->db,
                 "SELECT seq, chain FROM checkpoint WHERE seq > ?1 ORDER BY seq DESC LIMIT 1",
                 DB_NUMBER(check->reached.seq));
    while (db_next(&rows)) {
        check->checkpoint = db_get_integer(&rows, 0);
        check->verification->pruned += check->checkpoint - check->reached.seq;
        advance_to(check,
                   (struct chain_head){db_get_integer(&rows, 0), column_get_digest(&rows, 1)});
    }
}

/* Returns false when verification is complete or has failed. */
static bool check_page(struct chain_check *check)
{
    struct verification *verification = check->verification;
    skip_pruned(check);
    int64_t start = check->reached.seq;
    struct db_rows rows = query_page(check->reader, start, verification->head.seq);
    while (!verification->status && db_next(&rows)) {
        struct stored_event event = read_stored_event(&rows);
        check_event(check, &event);
    }
    db_finish(&rows);
    if (!verification->status && check->reached.seq == start && start < verification->head.seq)
        cross_gap(check);
    return !verification->status && check->reached.seq > start;
}

bool audit_range_is_intact(struct ledger_reader *reader, struct chain_head start, int64_t last_seq)
{
    struct verification verification = {.head.seq = last_seq};
    struct chain_check check = {.reader = reader, .verification = &verification, .reached = start};
    while (check.reached.seq < last_seq && check_page(&check))
        continue;
    array_destroy(&check.unlisted.seqs);
    return !verification.status && check.reached.seq == last_seq;
}

static void check_ends(struct chain_check *check, int64_t min_number, int64_t max_number)
{
    const struct verification *verification = check->verification;
    const struct chain_head *head = &verification->head;
    const struct chain_head *saved_head = verification->saved_head;
    if (check->reached.seq < head->seq)
        report_break(check, CHAIN_TRUNCATED, check->reached.seq + 1,
                     "and all after it were removed");
    else if (max_number > head->seq)
        report_break(check, CHAIN_EDITED, head->seq + 1,
                     "lies past the ledger's head, so it was added");
    else if (min_number < 0)
        report_break(check, CHAIN_EDITED, min_number + 1,
                     "lies before the start of the log, so it was added");
    else if (check->reached.seq == head->seq && !digest_equal(&check->reached.chain, &head->chain))
        report_break(check, CHAIN_REWRITTEN, head->seq,
                     "does not have the ledger's head: the log was rewritten at or before it");
    else if (saved_head && saved_head->seq > head->seq)
        report_break(check, CHAIN_TRUNCATED, head->seq + 1,
                     "and all after it were removed: the log ends before the given head");
}

static void check_redactions(struct chain_check *check)
{
    int64_t redacted_seq = unlisted_find_first(&check->unlisted, check->reader, check->reached.seq);
    if (check->checkpoint > check->unlisted.checkpoint)
        report_break(check, CHAIN_REMOVED, check->checkpoint,
                     "and those before it were removed, and no `pruned` event accounts for that");
    else if (redacted_seq)
        report_break(check, CHAIN_EDITED, redacted_seq,
                     "has lost its detail, and no `erased` or `pruned` event accounts for that");
}

/* Searches one page for the event that belongs where the chain broke. It may have moved with its
 * chain value, or left that value in `original_chain`. Returns the seq to continue after, or 0. */
static int64_t find_moved_event(struct chain_check *check, int64_t after,
                                struct digest *original_chain)
{
    struct verification *verification = check->verification;
    int64_t expected_seq = verification->failed_seq;
    int64_t last = 0;
    struct db_rows rows = query_page(check->reader, after, INT64_MAX);
    while (db_next(&rows)) {
        struct stored_event event = read_stored_event(&rows);
        last = event.link.seq;
        if (last == expected_seq)
            *original_chain = event.chain;
        event.link.seq = expected_seq;
        struct digest chain = chain_extend(&check->reached.chain, &event.link);
        if (last != expected_seq &&
            (digest_equal(&chain, &event.chain) || digest_equal(&chain, original_chain))) {
            verification->status = CHAIN_REORDERED;
            error_set(&verification->error,
                      "event %" PRId64 " was reordered: it now stands at %" PRId64, expected_seq,
                      last);
            db_finish(&rows);
            return 0;
        }
    }
    return last;
}

static bool end_page(struct chain_check *check, int64_t done, struct error *error)
{
    struct verification *verification = check->verification;
    return reader_end(check->reader, error) &&
           verification->progress(verification->context, done, verification->head.seq);
}

static bool check_log(struct chain_check *check, struct error *error)
{
    struct ledger_reader *reader = check->reader;
    struct verification *verification = check->verification;
    reader_begin(reader);
    verification->head = (struct chain_head){reader->metadata.seq, reader->metadata.chain};
    int64_t min_number = db_query_number(reader->db, "SELECT min(seq) - 1 FROM events");
    int64_t max_number = db_query_number(reader->db, "SELECT max(seq) FROM events");
    advance_to(check, check->reached);
    for (; check_page(check); reader_begin(reader))
        if (!end_page(check, check->reached.seq, error))
            return false;

    struct digest original_chain = {};
    if (!verification->status)
        check_ends(check, min_number, max_number);
    else if (verification->status != CHAIN_REWRITTEN)
        for (int64_t after = check->reached.seq;
             (after = find_moved_event(check, after, &original_chain)); reader_begin(reader))
            if (!end_page(check, after, error))
                return false;
    if (!verification->status)
        check_redactions(check);
    /* This comes last, so that CHAIN_PRUNED implies that the retained events are intact. */
    if (!verification->status && verification->saved_head && !check->passed_saved_head)
        report_break(check, CHAIN_PRUNED, verification->saved_head->seq,
                     "has been pruned, so that head can no longer be checked; give a later one");
    return reader_end(reader, error);
}

bool audit_verify(struct ledger_reader *reader, struct verification *verification,
                  struct error *error)
{
    struct chain_check check = {.reader = reader, .verification = verification};
    bool read = check_log(&check, error);
    array_destroy(&check.unlisted.seqs);
    return read;
}
