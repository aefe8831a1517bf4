/* Stores a repeated deferral as its difference from an earlier one. */
#include "repeated_deferral.h"

#include <string.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/json.h>

static const char COMPACT_PREFIX[] = "{\"same_as\":";
static constexpr size_t REPLY_CODE_LENGTH = 3;

static json_t *parse_detail(const char *detail)
{
    return detail ? json_loads(detail, 0, nullptr) : nullptr;
}

static json_t *load_detail(struct db *db, int64_t seq)
{
    struct db_rows rows =
        db_query(db, "SELECT decompress(detail) FROM events WHERE seq = ?1", DB_NUMBER(seq));
    json_t *detail = db_next(&rows) ? parse_detail(db_get_text(&rows, 0)) : nullptr;
    db_finish(&rows);
    return detail;
}

/* Returns the detail of the operation's last attempt that is stored in full, and sets `*seq`. */
static json_t *load_last_full_attempt(struct db *db, int64_t operation, int64_t *seq)
{
    struct db_rows rows = db_query(db,
                                   "SELECT seq, decompress(detail) FROM events WHERE operation = ?1"
                                   " AND event = 'attempt' ORDER BY seq DESC LIMIT 1",
                                   DB_NUMBER(operation));
    if (!db_next(&rows))
        return nullptr;
    *seq = db_get_integer(&rows, 0);
    json_t *detail = parse_detail(db_get_text(&rows, 1));
    db_finish(&rows);
    if (!json_object_get(detail, "same_as"))
        return detail;
    *seq = json_get_integer(detail, "same_as");
    json_decref(detail);
    return load_detail(db, *seq);
}

static bool has_equal_member(const json_t *left, const json_t *right, const char *name)
{
    return json_equal(json_object_get(left, name), json_object_get(right, name));
}

static bool is_same_deferral(const json_t *detail, const json_t *earlier)
{
    return json_object_size(detail) == json_object_size(earlier) &&
           has_equal_member(detail, earlier, "outcome") &&
           has_equal_member(detail, earlier, "upstream") &&
           has_equal_member(detail, earlier, "stage") &&
           strncmp(json_get_string(detail, "reply"), json_get_string(earlier, "reply"),
                   REPLY_CODE_LENGTH) == 0;
}

/* Gives the recipients that had the attempt's own reply the one in `newer`, so that a reply with a
 * session id is stored once. */
static void update_recipient_replies(json_t *earlier, const json_t *newer)
{
    size_t index = 0;
    json_t *recipient = nullptr;
    json_t *reply = json_object_get(newer, "reply");
    json_array_foreach (json_object_get(earlier, "recipients"), index, recipient)
        if (reply && has_equal_member(recipient, earlier, "reply"))
            json_object_set(recipient, "reply", reply);
}

static int append_to_buffer(const char *bytes, size_t length, void *buffer)
{
    buffer_append(buffer, bytes, length);
    return 0;
}

static void write_detail(struct buffer *out, const json_t *detail)
{
    buffer_truncate(out, 0);
    json_dump_callback(detail, append_to_buffer, out, JSON_COMPACT);
}

void deferral_compact_detail(struct batch *batch, int attempt, int64_t started)
{
    int64_t seq = 0;
    json_t *earlier = load_last_full_attempt(batch_get_db(batch), batch->operation->number, &seq);
    buffer_append_byte(&batch->detail, '}');
    json_t *detail = parse_detail(batch->detail.data);
    if (is_same_deferral(detail, earlier)) {
        json_t *difference = json_pack("{sI si sI}", "same_as", (json_int_t)seq, "n", attempt, "ms",
                                       (json_int_t)(batch->reader->metadata.wall - started));
        update_recipient_replies(earlier, detail);
        const char *name = nullptr;
        json_t *value = nullptr;
        /* A dialogue that differs only in session ids and times is not worth its size. */
        json_object_foreach (detail, name, value)
            if (!text_list_contains("attempt,started,ended", ",", name) &&
                !has_equal_member(detail, earlier, name))
                json_object_set(difference, name,
                                strcmp(name, "dialogue") == 0 ? json_null() : value);
        write_detail(&batch->detail, difference);
        json_decref(difference);
    }
    /* audit_end_event() closes the object. */
    buffer_truncate(&batch->detail, batch->detail.length - 1);
    json_decref(detail);
    json_decref(earlier);
}

static void set_time(json_t *detail, const char *name, int64_t time)
{
    char text[CLOCK_TEXT_SIZE];
    json_object_set_new(detail, name, json_string(clock_format(time, text)));
}

void deferral_expand_detail(struct ledger_reader *reader, struct audit_record *event,
                            struct buffer *storage)
{
    if (!event->detail || !event->id ||
        strncmp(event->detail, COMPACT_PREFIX, strlen(COMPACT_PREFIX)) != 0)
        return;
    json_t *difference = parse_detail(event->detail);
    json_t *detail = load_detail(reader->db, json_get_integer(difference, "same_as"));
    event->detail = nullptr;
    if (detail) {
        char id[ATTEMPT_ID_SIZE];
        attempt_id_format(event->id, (int)json_get_integer(difference, "n"), id);
        update_recipient_replies(detail, difference);
        json_object_update_existing(detail, difference);
        json_object_set_new(detail, "attempt", json_string(id));
        set_time(detail, "started", event->time - json_get_integer(difference, "ms"));
        set_time(detail, "ended", event->time);
        if (json_is_null(json_object_get(detail, "dialogue")))
            json_object_del(detail, "dialogue");
        write_detail(storage, detail);
        event->detail = storage->data;
    }
    json_decref(detail);
    json_decref(difference);
}
