/* Queues callbacks from the audit log, and records their results. */
#include <sendonce/ledger/callback_queue.h>

#include <sys/param.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/text.h>

#include "../audit/repeated_deferral.h"
#include "../batch.h"
#include "../direct_call.h"
#include "../store.h"

static constexpr int64_t REMOVED_CALLBACK_RETENTION_MS = DAY;
static constexpr int DELETED_ROWS_PER_STEP = 1024;

/* Maps an audit event to its type of callback, or to nullptr. Quotes in JSON strings are escaped,
 * so text from mail or from a peer cannot match these patterns. */
#define CALLBACK_TYPE                                                                              \
    "CASE WHEN event IN ('held', 'failed', 'discarded') THEN event"                                \
    " WHEN event = 'marked-sent'"                                                                  \
    " OR (event = 'attempt' AND decompress(detail) LIKE '%\"outcome\":\"accepted\"%')"             \
    " OR (event = 'evidence' AND decompress(detail) LIKE '%\"result\":\"settled\"%') THEN 'sent'"  \
    " WHEN event <> 'delivery' THEN NULL"                                                          \
    " WHEN decompress(detail) LIKE '%\"kind\":\"delivered\"%' THEN 'delivered'"                    \
    " WHEN decompress(detail) LIKE '%\"kind\":\"bounced\"%' THEN 'bounced'"                        \
    " WHEN decompress(detail) LIKE '%\"kind\":\"complained\"%' THEN 'complained' END"

/* The events of the client ?1 in the range (?2, ?3] that have a callback. */
#define CALLBACK_EVENTS                                                                            \
    " FROM events WHERE seq > ?2 AND seq <= ?3"                                                    \
    " AND (SELECT client FROM operations WHERE number = events.operation) = ?1"                    \
    " AND " CALLBACK_TYPE " IS NOT NULL"

struct callback_cursor callback_cursor_load(struct ledger_reader *reader, const char *client)
{
    struct callback_cursor cursor = {};
    struct db_rows rows =
        db_query(reader->db, "SELECT last_seq, updated FROM callback_cursors WHERE client = ?1",
                 DB_TEXT(client));
    while (db_next(&rows))
        cursor = (struct callback_cursor){true, db_get_integer(&rows, 0), db_get_integer(&rows, 1)};
    return cursor;
}

bool callback_update_has_events(struct ledger_reader *reader, const struct callback_update *update)
{
    return update->last_seq > update->after_seq &&
           db_query_number(reader->db, "SELECT seq" CALLBACK_EVENTS " ORDER BY seq LIMIT 1",
                           DB_TEXT(update->client), DB_NUMBER(update->after_seq),
                           DB_NUMBER(update->last_seq));
}

void callback_queue_for_each_due(struct ledger_reader *reader, const char *client, int64_t limit,
                                 bool (*visit)(const struct queued_callback *callback,
                                               void *context),
                                 void *context)
{
    struct db_rows rows = db_query(
        reader->db,
        "SELECT q.seq, q.operation, failure_count, q.chain, q.time, type, q.id, actor,"
        " decompress(detail),"
        " CASE WHEN type IN ('held', 'failed') THEN (SELECT decompress(detail)"
        " FROM events AS earlier WHERE earlier.operation = q.operation AND earlier.seq < q.seq AND event = 'attempt'"
        " ORDER BY earlier.seq DESC LIMIT 1) END, key, message_id, sender, subject"
        " FROM (SELECT * FROM callback_queue WHERE client = ?1 AND due <= ?2"
        " ORDER BY due, seq LIMIT ?3) AS q"
        " LEFT JOIN events ON events.seq = q.seq LEFT JOIN operations ON number = q.operation"
        " ORDER BY q.due, q.seq",
        DB_TEXT(client), DB_NUMBER(reader->metadata.clock), DB_NUMBER(limit));
    for (bool has_capacity = true; has_capacity && db_next(&rows);) {
        AUTO_BUFFER storage = {};
        struct audit_record attempt = {.id = db_get_text(&rows, 6),
                                       .detail = db_get_text(&rows, 9)};
        deferral_expand_detail(reader, &attempt, &storage);
        has_capacity = visit(
            &(struct queued_callback){
                .seq = db_get_integer(&rows, 0),
                .operation = db_get_integer(&rows, 1),
                .failure_count = db_get_integer(&rows, 2),
                .chain = column_get_digest(&rows, 3),
                .time = db_get_integer(&rows, 4),
                .type = db_get_text(&rows, 5),
                .client = client,
                .id = db_get_text(&rows, 6),
                .actor = db_get_text(&rows, 7),
                .detail = db_get_text(&rows, 8),
                .attempt_detail = attempt.detail,
                .key = db_get_text(&rows, 10),
                .message_id = db_get_text(&rows, 11),
                .sender = db_get_text(&rows, 12),
                .subject = db_get_text(&rows, 13),
            },
            context);
    }
    db_finish(&rows);
}

struct callback_backlog callback_queue_get_backlog(struct ledger_reader *reader, const char *client)
{
    struct callback_backlog backlog = {};
    struct db_rows rows = db_query(
        reader->db,
        "SELECT pending, failing, (SELECT time FROM callback_queue WHERE seq = first_seq),"
        " (SELECT last_error FROM callback_cursors WHERE client = ?1 AND failing > 0)"
        " FROM (SELECT count(*) AS pending, count(nullif(due, 0)) AS failing, min(seq) AS first_seq"
        " FROM callback_queue WHERE client = ?1) AS totals",
        DB_TEXT(client));
    while (db_next(&rows)) {
        backlog.pending_count = db_get_integer(&rows, 0);
        backlog.failing_count = db_get_integer(&rows, 1);
        backlog.oldest_time = db_get_integer(&rows, 2);
        error_set(&backlog.last_error, "%s", span_from_string(db_get_text(&rows, 3)).data);
    }
    return backlog;
}

static void queue_events(struct db *db, const char *client, int64_t after_seq, int64_t last_seq)
{
    if (last_seq <= after_seq)
        return;
    db_write(db,
             "INSERT INTO callback_queue (seq, chain, time, type, client, operation, id, due)"
             " SELECT seq, chain, time, " CALLBACK_TYPE ", ?1, operation, id, 0" CALLBACK_EVENTS
             " ON CONFLICT DO NOTHING",
             DB_TEXT(client), DB_NUMBER(after_seq), DB_NUMBER(last_seq));
    db_write(db,
             "UPDATE callback_queue SET due = NULL WHERE seq > ?1 AND seq <= ?2"
             " AND seq > (SELECT min(seq) FROM callback_queue AS sibling"
             " WHERE sibling.operation = callback_queue.operation)",
             DB_NUMBER(after_seq), DB_NUMBER(last_seq));
    db_write(db, "UPDATE callback_cursors SET last_seq = ?2 WHERE client = ?1", DB_TEXT(client),
             DB_NUMBER(last_seq));
}

/* Either result is harmless if another relay has already recorded one for the same callback. */
static void record_result(struct batch *batch, const struct callback_result *result)
{
    struct db *db = batch_get_db(batch);
    if (result->retry_delay_ms) {
        db_write(db,
                 "UPDATE callback_queue SET failure_count = failure_count + 1, due = ?2"
                 " WHERE seq = ?1",
                 DB_NUMBER(result->seq), DB_NUMBER(batch_get_time(batch) + result->retry_delay_ms));
        return;
    }
    db_write(db, "DELETE FROM callback_queue WHERE seq = ?1", DB_NUMBER(result->seq));
    db_write(db,
             "UPDATE callback_queue SET due = coalesce(due, 0)"
             " WHERE seq = (SELECT min(seq) FROM callback_queue WHERE operation = ?1)",
             DB_NUMBER(result->operation));
}

static void apply_update(struct batch *batch, void *argument)
{
    const struct callback_update *update = argument;
    struct db *db = batch_get_db(batch);
    struct db_value client = DB_TEXT(update->client);
    struct db_value now = DB_NUMBER(batch_get_time(batch));
    int64_t cursor_seq = callback_cursor_load(batch_get_reader(batch), update->client).last_seq;
    AUTO_FREE char *last_error = utf8_sanitize(span_from_string(update->last_error.text));
    db_write(db,
             "INSERT INTO callback_cursors (client, last_seq, updated) VALUES (?1, ?2, ?3)"
             " ON CONFLICT (client) DO UPDATE SET updated = ?3,"
             " last_error = coalesce(nullif(?4, ''), callback_cursors.last_error)",
             client, DB_NUMBER(update->after_seq), now, DB_TEXT(last_error));
    for (size_t i = 0; i < update->results.count; i++)
        record_result(batch, &update->results.items[i]);
    if (update->ends_backoff)
        db_write(db, "UPDATE callback_queue SET due = ?2 WHERE client = ?1 AND due > ?2", client,
                 now);
    queue_events(db, update->client, MAX(cursor_seq, update->after_seq), update->last_seq);
}

bool ledger_update_callbacks(struct ledger *ledger, struct callback_update *update,
                             struct error *error)
{
    return ledger_call_repeatable(ledger, apply_update, nullptr, update, error);
}

void callback_queue_catch_up(struct batch *batch)
{
    struct db *db = batch_get_db(batch);
    int64_t last_seq = batch_get_reader(batch)->metadata.seq;
    for (;;) {
        struct db_rows rows = db_query(
            db, "SELECT client, last_seq FROM callback_cursors WHERE last_seq < ?1 LIMIT 1",
            DB_NUMBER(last_seq));
        if (!db_next(&rows))
            return;
        AUTO_FREE char *client = string_copy(db_get_text(&rows, 0));
        int64_t after_seq = db_get_integer(&rows, 1);
        db_finish(&rows);
        queue_events(db, client, after_seq, last_seq);
    }
}

struct callback_cleanup {
    const struct config *config;
    bool has_more;
};

static void delete_removed_rows(struct batch *batch, void *argument)
{
    struct callback_cleanup *cleanup = argument;
    struct db *db = batch_get_db(batch);
    AUTO_FREE char *name = nullptr;
    struct db_rows rows =
        db_query(db, "SELECT client FROM callback_cursors WHERE updated < ?1",
                 DB_NUMBER(batch_get_time(batch) - REMOVED_CALLBACK_RETENTION_MS));
    while (db_next(&rows)) {
        const struct client_config *client =
            config_get_client(cleanup->config, db_get_text(&rows, 0));
        if (!name && !(client && client->callback.url))
            name = string_copy(db_get_text(&rows, 0));
    }
    cleanup->has_more = name;
    if (!name)
        return;
    db_write(db,
             "DELETE FROM callback_queue"
             " WHERE seq IN (SELECT seq FROM callback_queue WHERE client = ?1 LIMIT ?2)",
             DB_TEXT(name), DB_NUMBER(DELETED_ROWS_PER_STEP));
    db_write(db,
             "DELETE FROM callback_cursors WHERE client = ?1"
             " AND NOT EXISTS (SELECT 1 FROM callback_queue WHERE client = ?1)",
             DB_TEXT(name));
}

bool ledger_delete_removed_callbacks(struct ledger *ledger, const struct config *config,
                                     struct error *error)
{
    for (struct callback_cleanup cleanup = {config, true}; cleanup.has_more;)
        if (!ledger_call(ledger, delete_removed_rows, &cleanup, error))
            return false;
    return true;
}
