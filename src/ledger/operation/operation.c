/* Loading operations. */
#include <sendonce/ledger/operation.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include <jansson.h>

#include <sendonce/base/array.h>
#include <sendonce/base/memory.h>

#include "../db/driver.h"
#include "../store.h"
#include "body.h"
#include "body_transfer.h"
#include "rows.h"

/* Readers show this for a lost or invalid row, so that it does not fail a whole listing. The writer
 * fails instead, which leads to the row's repair. */
static constexpr struct state LOST_STATE = {STATUS_FAILED, REASON_DAMAGED};
static constexpr int64_t MAX_LOST_POSITION = UINT16_MAX;

struct state column_get_state(struct db_rows *rows, int column)
{
    struct state state = {status_parse(db_get_text(rows, column)),
                          reason_parse(db_get_text(rows, column + 1))};
    if (state.status != STATUS_COUNT && state.reason != REASON_COUNT)
        return state;
    if (!rows->db->is_read_only)
        db_reject_data(rows->db, "invalid value in recipients.status or recipients.reason");
    return LOST_STATE;
}

static char *copy_column(struct db_rows *rows, int column)
{
    return string_copy(db_get_text(rows, column));
}

static struct operation *read_operation(struct db_rows *rows)
{
    struct operation *operation = NEW(struct operation);
    *operation = (struct operation){
        .number = db_get_integer(rows, 0),
        .created = db_get_integer(rows, 2),
        .client = copy_column(rows, 3),
        .upstream = copy_column(rows, 4),
        .sender = copy_column(rows, 5),
        .subject = copy_column(rows, 6),
        .message_id = copy_column(rows, 7),
        .key = copy_column(rows, 8),
        .assignee = copy_column(rows, 38),
        .revision = db_get_integer(rows, 39),
        .trace = copy_column(rows, 9),
        .dsn = copy_column(rows, 32),
        .hash = column_get_digest(rows, 10),
        .eight_bit = db_get_integer(rows, 11),
        .utf8 = db_get_integer(rows, 12),
        .has_long_lines = db_get_integer(rows, 35),
        .has_header_recipients = db_get_integer(rows, 36),
        .lookalike = db_get_integer(rows, 13),
        .original = db_get_integer(rows, 14),
        .repeats = db_get_integer(rows, 15),
        .body = {.size = db_get_integer(rows, 16), .checksum = db_get_integer(rows, 17)},
        .claimed = db_get_integer(rows, 19),
        .submitted_count = (size_t)db_get_integer(rows, 31),
    };
    strncpy(operation->id, db_get_text(rows, 1), ID_LENGTH);
    strncpy(operation->body.file, span_from_string(db_get_text(rows, 18)).data, BODY_NAME_SIZE - 1);
    return operation;
}

static struct recipient *append_recipient(struct operation *operation)
{
    operation->recipients =
        array_reserve_item(operation->recipients, operation->recipient_count,
                           &operation->recipient_capacity, sizeof *operation->recipients);
    return &operation->recipients[operation->recipient_count++];
}

struct operation *operation_read_row(struct db_rows *rows, struct operation *operation)
{
    if (!operation)
        operation = read_operation(rows);
    int64_t position = db_get_integer(rows, 20);
    while (rows->db->is_read_only && position <= MAX_LOST_POSITION &&
           (int64_t)operation->recipient_count < position)
        *append_recipient(operation) = (struct recipient){
            .address = string_copy(""), .state = LOST_STATE, .stored = LOST_STATE};
    if (position != (int64_t)operation->recipient_count)
        db_reject_data(rows->db, "operation %s is missing a recipient", operation->id);
    struct state state = column_get_state(rows, 22);
    *append_recipient(operation) = (struct recipient){
        .address = copy_column(rows, 21),
        .state = state,
        .stored = state,
        .changed = db_get_integer(rows, 24),
        .version = (int)db_get_integer(rows, 25),
        .attempt = (int)db_get_integer(rows, 26),
        .unknown_attempt = (int)db_get_integer(rows, 27),
        .keyed_attempt = (int)db_get_integer(rows, 37),
        .releases = (int)db_get_integer(rows, 28),
        .approval = db_get_integer(rows, 29),
        .note = copy_column(rows, 30),
        .reported_kinds = (unsigned)db_get_integer(rows, 34),
        .dsn = copy_column(rows, 33),
    };
    return operation;
}

bool operation_row_has_recipient(struct db_rows *rows)
{
    return db_get_text(rows, 21);
}

struct state operation_get_stored_state(const struct operation *operation)
{
    struct state result = operation->recipients[0].state;
    for (size_t i = 1; i < operation->recipient_count; i++)
        if (state_has_priority_over(operation->recipients[i].state, result))
            result = operation->recipients[i].state;
    return result;
}

void operation_read_end(struct operation *operation)
{
    operation->counted = operation_get_stored_state(operation);
}

void operation_check_complete(struct db *db, const struct operation *operation)
{
    if (!operation)
        db_reject_data(db, "a queued operation is missing from `operations` or `recipients`");
    else if (operation->recipient_count < operation->submitted_count)
        db_reject_data(db, "operation %s is missing a recipient", operation->id);
}

struct operation *operation_load(struct ledger_reader *reader, int64_t number)
{
    if (reader->db->failed)
        return nullptr;
    struct operation *operation = nullptr;
    struct db_rows rows = db_query(reader->db,
                                   "SELECT " OPERATION_COLUMNS " FROM operations AS o"
                                   " LEFT JOIN queue AS q ON q.operation = o.number"
                                   " JOIN recipients AS r ON r.operation = o.number"
                                   " WHERE o.number = ?1 ORDER BY r.position",
                                   DB_NUMBER(number));
    while (db_next(&rows))
        operation = operation_read_row(&rows, operation);
    if (reader->db->failed) {
        reader->unreadable_operation = number;
        operation_free(&operation);
    }
    if (operation)
        operation_read_end(operation);
    return operation;
}

int64_t operation_find(struct ledger_reader *reader, const char *id, struct error *error)
{
    int64_t found = 0;
    uint64_t cursor = 0;
    for (int64_t number; (number = id_next_number(reader->id_permutation_key, id,
                                                  reader->metadata.operation, &cursor));) {
        struct db_rows rows =
            db_query(reader->db, "SELECT id FROM operations WHERE number = ?1", DB_NUMBER(number));
        bool matches = db_next(&rows) && strncasecmp(db_get_text(&rows, 0), id, strlen(id)) == 0;
        db_finish(&rows);
        if (matches && found)
            return error_set(error, "more than one id starts with \"%s\"; give more of it", id);
        found = matches ? number : found;
    }
    if (!found && strlen(id) < ID_MIN_PREFIX_LENGTH)
        error_set(error, "no operation has the id \"%s\"; a prefix needs at least %d characters",
                  id, ID_MIN_PREFIX_LENGTH);
    else if (!found)
        error_set(
            error,
            "no operation has the id \"%.64s\"; `sendonce list` finds mail by its key, subject or address",
            id);
    return found;
}

bool operation_load_body(struct ledger_reader *reader, struct operation *operation)
{
    struct body *body = &operation->body;
    if (body->file[0]) {
        body_fetch(reader, body);
    } else if (!body->bytes) {
        struct db_rows rows = db_query(reader->db, "SELECT bytes FROM bodies WHERE operation = ?1",
                                       DB_NUMBER(operation->number));
        while (db_next(&rows))
            body_from_row(body, db_get_blob(&rows, 0));
    }
    return body->file[0] || body->bytes;
}

struct operation *operation_copy(const struct operation *source)
{
    struct operation *copy = NEW(struct operation);
    *copy = *source;
    copy->header_cache = nullptr;
    char **strings[] = {&copy->client,   &copy->upstream,   &copy->sender,
                        &copy->subject,  &copy->message_id, &copy->key,
                        &copy->assignee, &copy->trace,      &copy->dsn};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        *strings[i] = string_copy(*strings[i]);
    if (source->body.bytes)
        copy->body.bytes = memory_copy(source->body.bytes, (size_t)source->body.size);
    copy->recipients = memory_allocate(source->recipient_count, sizeof *copy->recipients);
    copy->recipient_capacity = source->recipient_count;
    for (size_t i = 0; i < source->recipient_count; i++) {
        struct recipient *recipient = &copy->recipients[i];
        *recipient = source->recipients[i];
        recipient->address = string_copy(recipient->address);
        recipient->note = string_copy(recipient->note);
        recipient->dsn = string_copy(recipient->dsn);
    }
    return copy;
}

void operation_free(struct operation **pointer)
{
    struct operation *operation = *pointer;
    if (!operation)
        return;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        free(operation->recipients[i].address);
        free(operation->recipients[i].note);
        free(operation->recipients[i].dsn);
    }
    if (operation->body.copy > 0)
        close(operation->body.copy);
    free(operation->recipients);
    json_decref(operation->header_cache);
    free(operation->client);
    free(operation->upstream);
    free(operation->sender);
    free(operation->subject);
    free(operation->message_id);
    free(operation->key);
    free(operation->assignee);
    free(operation->trace);
    free(operation->dsn);
    free(operation->body.bytes);
    free(operation);
    *pointer = nullptr;
}

static struct state get_display_state(const struct operation *operation, struct state state)
{
    if (state.status == STATUS_QUEUED && operation->claimed)
        state.status = STATUS_SENDING;
    return state;
}

struct state recipient_get_state(const struct operation *operation,
                                 const struct recipient *recipient)
{
    return get_display_state(operation, recipient->state);
}

struct state operation_get_state(const struct operation *operation)
{
    return get_display_state(operation, operation_get_stored_state(operation));
}

enum delivery_kind recipient_get_delivery(const struct recipient *recipient)
{
    return delivery_kind_select(recipient->reported_kinds);
}

enum delivery_kind operation_get_delivery(const struct operation *operation)
{
    unsigned reported_kinds = 0;
    bool is_complete = true;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        reported_kinds |= operation->recipients[i].reported_kinds;
        is_complete &= operation->recipients[i].reported_kinds != 0;
    }
    enum delivery_kind kind = delivery_kind_select(reported_kinds);
    return kind == DELIVERY_DELIVERED && !is_complete ? DELIVERY_NONE : kind;
}

int64_t operation_get_version(const struct operation *operation)
{
    int64_t version = 1;
    for (size_t i = 0; i < operation->recipient_count; i++)
        version += operation->recipients[i].version;
    return version;
}

int operation_get_next_attempt(const struct operation *operation)
{
    int last = 0;
    for (size_t i = 0; i < operation->recipient_count; i++)
        if (operation->recipients[i].attempt > last)
            last = operation->recipients[i].attempt;
    return last + 1;
}

bool recipient_awaits_resend(const struct recipient *recipient)
{
    return recipient->state.status == STATUS_QUEUED && recipient->state.reason == REASON_UNKNOWN;
}

bool recipient_is_possibly_sent(const struct recipient *recipient)
{
    return recipient->unknown_attempt || recipient->state.reason == REASON_UNKNOWN ||
           recipient->state.reason == REASON_RESTORED;
}
