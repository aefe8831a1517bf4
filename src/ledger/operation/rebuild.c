/* Rebuilds an operation's lost rows from the audit event of its submission. */
#include "rebuild.h"

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/json.h>
#include <sendonce/base/memory.h>

#include "../audit/append.h"
#include "../store.h"
#include "digests.h"
#include "rows.h"
#include "save.h"

static constexpr struct state FAILED_AS_DAMAGED = {STATUS_FAILED, REASON_DAMAGED};
static constexpr struct state HELD_AS_UNKNOWN = {STATUS_HELD, REASON_UNKNOWN};

struct rebuild {
    struct batch *batch;
    int64_t number;
    /* From the submission's event. */
    int64_t seq;
    char *client;
    json_t *detail; /* nullptr once erased. */
    struct digest hash;
    /* Positions of the recipients whose state is lost. */
    ARRAY(size_t) lost_positions;
    bool has_rebuilt;
};

static void read_submission(struct rebuild *rebuild)
{
    struct db_rows rows = db_query(
        batch_get_db(rebuild->batch),
        "SELECT seq, substr(actor, 8), decompress(detail) FROM events WHERE operation = ?1"
        " AND event IN ('queued', 'held', 'rejected') AND actor LIKE 'client:%' ORDER BY seq LIMIT 1",
        DB_NUMBER(rebuild->number));
    if (db_next(&rows)) {
        rebuild->seq = db_get_integer(&rows, 0);
        rebuild->client = string_copy(db_get_text(&rows, 1));
        rebuild->detail = json_loads(span_from_string(db_get_text(&rows, 2)).data, 0, nullptr);
    }
    db_finish(&rows);
    if (!digest_parse(span_from_string(json_get_string(rebuild->detail, "hash")), &rebuild->hash))
        rebuild->hash = (struct digest){};
}

/* The event has no body checksum, so the body of a rebuilt row is never sent. */
static void rebuild_operation_row(struct rebuild *rebuild)
{
    struct db *db = batch_get_db(rebuild->batch);
    const json_t *detail = rebuild->detail;
    const char *key = json_get_optional_string(detail, "key");
    if (db_query_number(db, "SELECT count(*) FROM operations WHERE number = ?1",
                        DB_NUMBER(rebuild->number)))
        return;
    db_write(db,
             "INSERT INTO operations (number, id, created, client, upstream, sender, subject,"
             " message_id, key, key_mark, trace, hash, ignored, eight_bit, utf8, lookalike, size,"
             " checksum) SELECT operation, id, time, ?2,"
             " coalesce((SELECT upstream FROM queue WHERE queue.operation = events.operation), ''),"
             " ?3, ?4, ?5, ?6, ?7, '', ?8, '', 0, 0, 0, ?9, 0 FROM events WHERE seq = ?1",
             DB_NUMBER(rebuild->seq), DB_TEXT(rebuild->client),
             DB_TEXT(json_get_string(detail, "from")), DB_TEXT(json_get_string(detail, "subject")),
             DB_TEXT(json_get_optional_string(detail, "message_id")), DB_TEXT(key),
             DB_OPTIONAL(compute_key_digest(rebuild->batch->reader, rebuild->client, key)),
             DB_BLOB(rebuild->hash.bytes, DIGEST_SIZE),
             DB_NUMBER(json_get_integer(detail, "size")));
    rebuild->has_rebuilt = true;
}

/* Returns the value of `recipients.content_mark`. */
static int64_t compute_content_mark(const struct rebuild *rebuild, const char *address)
{
    const struct ledger_reader *reader = rebuild->batch->reader;
    int64_t mark = compute_content_digest(reader, rebuild->client, &rebuild->hash, address);
    struct db_rows rows = db_query(
        reader->db,
        "SELECT coalesce(template_hash, hash) FROM operations AS o WHERE number = ?1 AND " HAS_TEMPLATE_HASH,
        DB_NUMBER(rebuild->number));
    while (db_next(&rows)) {
        struct digest template_hash = column_get_digest(&rows, 0);
        mark = compute_template_digest(reader, rebuild->client, &template_hash, address);
    }
    return mark;
}

/* Returns false unless `rows` has a row with a valid status and reason. */
static bool read_state(struct db_rows rows, struct state *state)
{
    bool is_valid = false;
    while (db_next(&rows)) {
        *state = (struct state){status_parse(db_get_text(&rows, 0)),
                                reason_parse(db_get_text(&rows, 1))};
        is_valid = state->status != STATUS_COUNT && state->reason != REASON_COUNT;
    }
    return is_valid;
}

static void rebuild_recipient_row(struct rebuild *rebuild, size_t position)
{
    const struct ledger_reader *reader = rebuild->batch->reader;
    struct db *db = reader->db;
    struct db_value number = DB_NUMBER(rebuild->number);
    struct state state;
    if (read_state(db_query(db,
                            "SELECT status, reason FROM recipients"
                            " WHERE operation = ?1 AND position = ?2",
                            number, DB_NUMBER(position)),
                   &state))
        return;
    /* `exceptions` has a copy of every state except queued and sent. */
    if (!read_state(db_query(db,
                             "SELECT status, reason FROM exceptions"
                             " WHERE status IN ('held', 'failed', 'discarded', 'rejected')"
                             " AND operation = ?1 AND position = ?2",
                             number, DB_NUMBER(position)),
                    &state)) {
        state = (struct state){STATUS_QUEUED, REASON_NONE};
        array_push(&rebuild->lost_positions, position);
    }

    const json_t *detail = rebuild->detail;
    const char *address =
        json_get_string(json_array_get(json_object_get(detail, "recipients"), position), "address");
    int64_t identity_digest = 0;
    int64_t content_digest = 0;
    if (*address && state.status != STATUS_REJECTED) {
        identity_digest = compute_identity_digest(
            reader, rebuild->client, json_get_optional_string(detail, "key"),
            json_get_optional_string(detail, "message_id"), address);
        content_digest = compute_content_mark(rebuild, address);
    }
    db_write(db,
             "INSERT INTO recipients (operation, position, address, name_mark, content_mark,"
             " status, reason, changed) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"
             " ON CONFLICT (operation, position) DO UPDATE SET status = ?6, reason = ?7",
             number, DB_NUMBER(position), DB_TEXT(address), DB_OPTIONAL(identity_digest),
             DB_OPTIONAL(content_digest), DB_TEXT(status_to_string(state.status)),
             DB_TEXT(reason_to_string(state.reason)), DB_NUMBER(batch_get_time(rebuild->batch)));
    rebuild->has_rebuilt = true;
}

/* Logs and saves the recipients that were just changed to `state`. */
static void save_state_change(struct batch *batch, struct operation *operation, struct state state,
                              const char *note)
{
    struct buffer *detail =
        audit_begin_event(batch, audit_event_from_status(state.status), operation, RELAY_ACTOR);
    audit_add_logged_field(batch, "reason", reason_to_string(state.reason));
    audit_add_logged_field(batch, "note", note);
    audit_add_changed_recipients(detail, operation);
    audit_end_event(batch);
    batch_increment_counter(batch, operation->client,
                            state.status == STATUS_HELD ? COUNTER_HELD : COUNTER_FAILED);
    operation_save(batch, operation);
}

/* A resubmission replaces a failure, so `failed` requires proof that nothing was sent. */
static bool is_certainly_unsent(struct db *db, int64_t number)
{
    return db_query_number(db,
                           "SELECT count(*) FROM queue WHERE operation = ?1 AND intent IS NULL"
                           " AND NOT EXISTS (SELECT 1 FROM events WHERE operation = ?1"
                           " AND event IN ('attempt', 'marked-sent', 'released'))",
                           DB_NUMBER(number));
}

static void assign_lost_states(const struct rebuild *rebuild, const char *note)
{
    struct batch *batch = rebuild->batch;
    struct db *db = batch_get_db(batch);
    struct operation *operation = operation_load(batch->reader, rebuild->number);
    if (!operation)
        return;
    if (operation->counted.status == STATUS_QUEUED &&
        !db_query_number(db, "SELECT count(*) FROM queue WHERE operation = ?1",
                         DB_NUMBER(rebuild->number)))
        operation->counted = (struct state){STATUS_SENT, REASON_NONE};
    struct state state =
        is_certainly_unsent(db, rebuild->number) ? FAILED_AS_DAMAGED : HELD_AS_UNKNOWN;
    for (size_t i = 0; i < rebuild->lost_positions.count; i++)
        recipient_set_state(batch, &operation->recipients[rebuild->lost_positions.items[i]], state,
                            note);
    save_state_change(batch, operation, state, note);
    operation_free(&operation);
}

bool operation_rebuild_rows(struct batch *batch, int64_t number, const char *note)
{
    struct rebuild rebuild = {.batch = batch, .number = number};
    read_submission(&rebuild);
    if (rebuild.client) {
        rebuild_operation_row(&rebuild);
        size_t count = json_array_size(json_object_get(rebuild.detail, "recipients"));
        if (!count)
            count = (size_t)db_query_number(
                batch_get_db(batch),
                "SELECT coalesce(recipient_count, 1) FROM operations WHERE number = ?1",
                DB_NUMBER(number));
        for (size_t position = 0; position < count; position++)
            rebuild_recipient_row(&rebuild, position);
    }
    if (rebuild.lost_positions.count)
        assign_lost_states(&rebuild, note);
    array_destroy(&rebuild.lost_positions);
    json_decref(rebuild.detail);
    free(rebuild.client);
    return rebuild.has_rebuilt;
}

static bool mark_queued_recipients(struct batch *batch, struct operation *operation,
                                   struct state state, const char *note)
{
    bool has_changed = false;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        struct recipient *recipient = &operation->recipients[i];
        if (recipient->state.status == STATUS_QUEUED &&
            (state.status == STATUS_HELD || !recipient_awaits_resend(recipient))) {
            recipient_set_state(batch, recipient, state, note);
            has_changed = true;
        }
    }
    if (has_changed)
        save_state_change(batch, operation, state, note);
    return has_changed;
}

bool operation_mark_damaged(struct batch *batch, struct operation *operation, const char *note)
{
    /* A lost queue row may have had an intent. */
    bool has_failed =
        db_query_number(batch_get_db(batch), "SELECT count(*) FROM queue WHERE operation = ?1",
                        DB_NUMBER(operation->number)) &&
        mark_queued_recipients(batch, operation, FAILED_AS_DAMAGED, note);
    return mark_queued_recipients(batch, operation, HELD_AS_UNKNOWN, note) || has_failed;
}
