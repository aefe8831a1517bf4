/* Queries related to one operation, and approvals. */
#include <sendonce/ledger/queries.h>

#include <sendonce/mail/header_digests.h>

#include "../store.h"
#include "digests.h"
#include "rows.h"

size_t operation_list_related(struct ledger_reader *reader, int64_t number, int64_t *related,
                              size_t max_count)
{
    size_t count = 0;
    struct db_rows rows =
        db_query(reader->db,
                 "SELECT number FROM operations WHERE original = ?1 ORDER BY number DESC LIMIT ?2",
                 DB_NUMBER(number), DB_NUMBER(max_count));
    while (db_next(&rows))
        related[count++] = db_get_integer(&rows, 0);
    return count;
}

int64_t operation_get_due_time(struct ledger_reader *reader, int64_t number)
{
    int64_t due =
        db_query_number(reader->db, "SELECT due FROM queue WHERE operation = ?1 AND relay + 0 = 0",
                        DB_NUMBER(number));
    return due ? reader_to_wall_time(reader, due) : 0;
}

bool operation_has_body(struct ledger_reader *reader, const struct operation *operation)
{
    return operation->body.file[0] ||
           db_query_number(reader->db, "SELECT count(*) FROM bodies WHERE operation = ?1",
                           DB_NUMBER(operation->number));
}

bool operations_have_same_fingerprint(struct ledger_reader *reader, int64_t left, int64_t right)
{
    return db_query_number(
        reader->db,
        "SELECT count(*) FROM operations AS a, operations AS b WHERE a.number = ?1 AND b.number = ?2"
        " AND (a.hash = b.hash OR"
        " coalesce(a.fingerprint_hash, a.hash) = coalesce(b.fingerprint_hash, b.hash))",
        DB_NUMBER(left), DB_NUMBER(right));
}

static void read_header_digests(struct ledger_reader *reader, int64_t number,
                                struct buffer *header_digests, struct buffer *ignored)
{
    struct db_rows rows = db_query(
        reader->db, "SELECT header_digests, ignored, format FROM operations WHERE number = ?1",
        DB_NUMBER(number));
    while (db_next(&rows)) {
        column_append_short_digests(reader, &rows, 0, 2, header_digests);
        if (ignored)
            buffer_append_string(ignored, db_get_text(&rows, 1));
    }
}

bool operations_differ(struct ledger_reader *reader, int64_t remaining, int64_t right,
                       struct buffer *ignored, struct buffer *differences)
{
    struct buffer one = {};
    struct buffer other = {};
    read_header_digests(reader, remaining, &one, nullptr);
    read_header_digests(reader, right, &other, ignored);
    bool differ = one.length < SHORT_DIGEST_SIZE || other.length < SHORT_DIGEST_SIZE ||
                  short_digests_differ(buffer_get_span(&one), buffer_get_span(&other),
                                       buffer_get_string(ignored), differences);
    buffer_destroy(&other);
    buffer_destroy(&one);
    return differ;
}

void approvals_for_each(struct ledger_reader *reader, const char *client, int64_t before,
                        int64_t max_count,
                        void (*visit)(const struct approval_record *, void *context), void *context)
{
    struct db_rows rows = db_query(
        reader->db,
        "SELECT number, client, hash, approver, created, expires,"
        " (SELECT decompress(detail) FROM events WHERE seq = number), ended_by FROM approvals"
        " WHERE number < ?1 AND ?2 IN ('', client) ORDER BY number DESC LIMIT ?3",
        DB_NUMBER(before), DB_CLIENT(client), DB_NUMBER(max_count));
    while (db_next(&rows))
        visit(
            &(struct approval_record){.number = db_get_integer(&rows, 0),
                                      .client = db_get_text(&rows, 1),
                                      .hash = column_get_digest(&rows, 2),
                                      .approver = db_get_text(&rows, 3),
                                      .created = db_get_integer(&rows, 4),
                                      .expires =
                                          reader_to_wall_time(reader, db_get_integer(&rows, 5)),
                                      .expired = db_get_integer(&rows, 5) <= reader->metadata.clock,
                                      .detail = db_get_text(&rows, 6),
                                      .withdrawn_by = db_get_text(&rows, 7)},
            context);
}

int64_t approval_count_queued(struct ledger_reader *reader, int64_t number)
{
    return db_query_number(reader->db,
                           "SELECT count(*) FROM recipients"
                           " WHERE approval = ?1 AND approval <> 0 AND status = 'queued'",
                           DB_NUMBER(number));
}

bool approval_is_unused(struct ledger_reader *reader, const struct approval_record *approval,
                        const char *address)
{
    return db_query_number(
        reader->db,
        "SELECT count(*) FROM unused_approvals WHERE content_mark = ?1 AND approval = ?2",
        DB_NUMBER(compute_content_digest(reader, approval->client, &approval->hash, address)),
        DB_NUMBER(approval->number));
}
