/* Writing the audit log. */
#include "append.h"

#include "../ledger_state.h"

#include <sendonce/base/clock.h>
#include <sendonce/base/text.h>

#include "chain.h"

static void log_pair(struct buffer *log, const char *name, const char *text)
{
    buffer_append_byte(log, ' ');
    buffer_append_string(log, name);
    buffer_append_byte(log, '=');
    const char *end = text;
    while (*end > ' ' && *end < 0x7f && *end != '"' && *end != '=' && *end != '\\')
        end++;
    if (*end || end == text)
        text_append_json(log, span_from_string(text));
    else
        buffer_append(log, text, (size_t)(end - text));
}

struct buffer *audit_begin_event(struct batch *batch, enum audit_event event,
                                 const struct operation *operation, const char *actor)
{
    char time[CLOCK_TEXT_SIZE];
    batch->event = audit_event_to_string(event);
    batch->actor = actor;
    batch->operation = operation;

    buffer_append_string(&batch->log, "time=");
    buffer_append_string(&batch->log, clock_format(batch->reader->metadata.wall, time));
    if (batch_get_db(batch)->is_concurrent) {
        array_push(&batch->pending_events.log_offsets, batch->log.length);
    } else {
        buffer_append_string(&batch->log, " seq=");
        buffer_append_number(&batch->log, ++batch->reader->metadata.seq);
    }
    log_pair(&batch->log, "event", batch->event);
    if (operation)
        log_pair(&batch->log, "id", operation->id);
    log_pair(&batch->log, "actor", actor);

    buffer_truncate(&batch->detail, 0);
    buffer_append_byte(&batch->detail, '{');
    return &batch->detail;
}

void audit_add_logged_field(struct batch *batch, const char *name, const char *text)
{
    json_write_string(&batch->detail, name, text);
    if (text)
        log_pair(&batch->log, name, text);
}

void audit_add_logged_integer(struct batch *batch, const char *name, int64_t number)
{
    if (!number)
        return;
    json_write_integer(&batch->detail, name, number);
    buffer_format(&batch->log, " %s=%lld", name, (long long)number);
}

void audit_end_event(struct batch *batch)
{
    struct ledger_metadata *metadata = &batch->reader->metadata;
    const struct operation *operation = batch->operation;
    buffer_append_byte(&batch->detail, '}');
    buffer_append_byte(&batch->log, '\n');

    char salt[SALT_SIZE];
    random_fill(salt, sizeof salt);
    struct chain_link link = {
        .seq = metadata->seq,
        .time = metadata->wall,
        .event = span_from_string(batch->event),
        .id = span_from_string(operation ? operation->id : nullptr),
        .actor = span_from_string(batch->actor),
        .detail =
            chain_hash_detail((struct span){salt, sizeof salt}, buffer_get_span(&batch->detail)),
    };
    if (batch_get_db(batch)->is_concurrent) {
        pending_events_add(batch, &link, (struct span){salt, sizeof salt});
        return;
    }
    metadata->chain = chain_extend(&metadata->chain, &link);
    db_write(batch_get_db(batch),
             DB_BULK "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, compress(?7), ?8, ?9)",
             DB_NUMBER(metadata->seq), DB_NUMBER(metadata->wall), DB_TEXT(batch->event),
             DB_OPTIONAL(operation ? operation->number : 0),
             DB_TEXT(operation ? operation->id : nullptr), DB_TEXT(batch->actor),
             DB_TEXT(batch->detail.data), DB_BLOB(salt, sizeof salt),
             DB_BLOB(metadata->chain.bytes, DIGEST_SIZE));
}
