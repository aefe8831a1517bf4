/* Deletes ledger records with their dependent rows. */
#include "delete.h"

#include <jansson.h>

#include <sendonce/base/array.h>
#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>

#include "../clock.h"
#include "../operation/digests.h"
#include "../operation/rows.h"
#include "../review/delivery_event.h"
#include "../rules/flood.h"
#include "../search/bloom_index.h"
#include "../store.h"
#include "events.h"

static constexpr int MINUTES_PER_STEP = 60;
#define EXPIRED_SESSIONS "FROM credentials WHERE kind <> 'token' AND expires <= ?1"

int64_t operation_get_settled_time(const struct operation *operation)
{
    int64_t latest = INT64_MIN;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        const struct recipient *recipient = &operation->recipients[i];
        if (!state_is_settled(recipient->state))
            return INT64_MAX;
        latest = recipient->changed > latest ? recipient->changed : latest;
    }
    return latest;
}

static void write_for_operation(struct batch *batch, const struct operation *operation,
                                const char *sql)
{
    db_write(batch_get_db(batch), sql, DB_NUMBER(operation->number));
}

void delete_body(struct batch *batch, const struct operation *operation)
{
    if (operation->body.file[0]) {
        write_for_operation(batch, operation,
                            "UPDATE operations SET file = NULL WHERE number = ?1");
        batch_remove_file(batch, operation->body.file);
    } else {
        write_for_operation(batch, operation, "DELETE FROM bodies WHERE operation = ?1");
    }
}

void delete_unknown_attempts(struct batch *batch, const struct operation *operation)
{
    write_for_operation(batch, operation, "DELETE FROM doubts WHERE operation = ?1");
    write_for_operation(batch, operation, "DELETE FROM evidence WHERE operation = ?1");
}

void delete_operation(struct batch *batch, const struct operation *operation)
{
    static const char *const statements[] = {
        ("DELETE FROM suspects WHERE operation = ?1"
         " AND content_mark IN (SELECT content_mark FROM recipients WHERE operation = ?1)"),
        ("DELETE FROM exceptions"
         " WHERE status IN ('failed', 'discarded', 'rejected') AND operation = ?1"),
        "DELETE FROM aliases WHERE operation = ?1",
        "DELETE FROM recipients WHERE operation = ?1",
        "DELETE FROM operations WHERE number = ?1",
    };
    delete_body(batch, operation);
    delete_unknown_attempts(batch, operation);
    for (size_t i = 0; i < COUNT_OF(statements); i++)
        write_for_operation(batch, operation, statements[i]);
    delivery_events_delete(batch, operation);
    batch_adjust_count(batch, operation->client, operation->counted, -1);
    events_release_operation(batch, operation->number);

    int64_t block = operation->number / BLOCK_SIZE;
    if (!db_query_number(batch_get_db(batch),
                         "SELECT number FROM operations WHERE number BETWEEN ?1 AND ?2 LIMIT 1",
                         DB_NUMBER(block * BLOCK_SIZE), DB_NUMBER((block + 1) * BLOCK_SIZE - 1)))
        block_index_delete(batch_get_reader(batch), INDEX_OPERATIONS, block);
}

/* Returns the wall time before which a record is `retention_ms` old on both clocks, so that a step
 * of one clock cannot age it. */
int64_t compute_cutoff(struct batch *batch, int64_t retention_ms)
{
    return reader_get_min_wall_time(batch_get_reader(batch), batch_get_time(batch) - retention_ms);
}

bool is_recent(const struct ledger_reader *reader, int64_t time, int64_t retention_ms)
{
    return time >= reader->metadata.wall - retention_ms && time <= reader->metadata.wall;
}

struct old_approval {
    int64_t number;
    ARRAY(int64_t) digests; /* Content digests of its recipients, unless they were erased. */
};

static void read_recipient_digests(const struct ledger_reader *reader, struct db_rows *rows,
                                   struct old_approval *approval)
{
    struct digest hash = column_get_digest(rows, 2);
    json_t *detail = json_loads(span_from_string(db_get_text(rows, 3)).data, 0, nullptr);
    size_t i;
    const json_t *address;
    json_array_foreach (json_object_get(detail, "recipients"), i, address) {
        int64_t digest_value =
            compute_content_digest(reader, db_get_text(rows, 1), &hash, json_string_value(address));
        array_push(&approval->digests, digest_value);
    }
    json_decref(detail);
}

static bool delete_if_unused(struct db *db, const struct old_approval *approval)
{
    const int64_t *digests = approval->digests.items;
    size_t count = approval->digests.count;
    struct db_value number = DB_NUMBER(approval->number);
    if (db_query_number(db,
                        "SELECT operation FROM recipients"
                        " WHERE approval = ?1 AND approval <> 0 LIMIT 1",
                        number))
        return false;
    for (size_t i = 0; i < count; i++)
        db_write(db, "DELETE FROM unused_approvals WHERE content_mark = ?1 AND approval = ?2",
                 DB_NUMBER(digests[i]), number);
    if (!count)
        db_write(db, "DELETE FROM unused_approvals WHERE approval = ?1", number);
    db_write(db, "DELETE FROM approvals WHERE number = ?1", number);
    return true;
}

int64_t delete_old_approval(struct batch *batch, int64_t retention_ms, int64_t after, bool *removed)
{
    const struct ledger_reader *reader = batch_get_reader(batch);
    struct old_approval approval = {};
    bool expired = false;
    struct db_rows rows = db_query(
        reader->db,
        "SELECT number, client, hash, (SELECT decompress(detail) FROM events WHERE seq = number),"
        " created, expires FROM approvals WHERE number > ?1 ORDER BY number LIMIT 1",
        DB_NUMBER(after));
    if (db_next(&rows) && !is_recent(reader, db_get_integer(&rows, 4), retention_ms)) {
        approval.number = db_get_integer(&rows, 0);
        expired = db_get_integer(&rows, 5) < reader->metadata.clock &&
                  db_get_integer(&rows, 4) < compute_cutoff(batch, retention_ms);
        read_recipient_digests(reader, &rows, &approval);
    }
    db_finish(&rows);
    *removed = expired && delete_if_unused(reader->db, &approval);
    if (*removed)
        events_release_approval(batch, approval.number);
    array_destroy(&approval.digests);
    return approval.number;
}

bool delete_expired_rows(struct batch *batch, int64_t retention_ms)
{
    struct db *db = batch_get_db(batch);
    struct db_value now = DB_NUMBER(batch_get_reader(batch)->metadata.wall);
    if (db_query_number(db, "SELECT count(*) " EXPIRED_SESSIONS, now))
        db_write(db, "DELETE " EXPIRED_SESSIONS, now);

    floods_delete_expired(batch);

    int64_t oldest = db_query_number(db, "SELECT min(minute) FROM activity");
    int64_t cutoff_minute = compute_cutoff(batch, retention_ms) / MINUTE;
    if (!oldest || oldest >= cutoff_minute)
        return false;
    db_write(db, "DELETE FROM activity WHERE minute < ?1 AND minute < ?2", DB_NUMBER(cutoff_minute),
             DB_NUMBER(oldest + MINUTES_PER_STEP));
    return true;
}
