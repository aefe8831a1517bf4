/* Saving what a step has changed in an operation. Every change of state passes through here. */
#include "save.h"

#include <stdlib.h>

#include <sendonce/base/json_writer.h>
#include <sendonce/base/text.h>
#include <sendonce/policy/address.h>

#include "../ledger_state.h"
#include "digests.h"
#include "recipient_cache.h"
#include "rows.h"

static bool state_equal(struct state remaining, struct state right)
{
    return remaining.status == right.status && remaining.reason == right.reason;
}

void recipient_set_state(struct batch *batch, struct recipient *recipient, struct state state,
                         const char *note)
{
    if (!state_equal(recipient->state, state)) {
        recipient->state = state;
        recipient->changed = batch_get_time(batch);
        recipient->version++;
    }
    char *clean = note ? utf8_sanitize(span_from_string(note)) : nullptr;
    free(recipient->note);
    recipient->note = clean;
    recipient->unsaved = true;
}

static bool is_exception(struct state state)
{
    return state.status != STATUS_QUEUED && state.status != STATUS_SENT;
}

void recipient_add_lookalike_candidate(struct batch *batch, int64_t operation, size_t position)
{
    db_write(batch_get_db(batch),
             "INSERT INTO suspects SELECT content_mark, operation, position, 0 FROM recipients"
             " WHERE operation = ?1 AND position = ?2 AND content_mark IS NOT NULL"
             " ON CONFLICT DO NOTHING",
             DB_NUMBER(operation), DB_NUMBER(position));
}

void recipient_update_indexes(struct batch *batch, const struct operation *operation,
                              size_t position)
{
    const struct recipient *recipient = &operation->recipients[position];
    struct db *db = batch_get_db(batch);
    struct state state = recipient->state;
    if (state_equal(recipient->stored, state))
        return;
    if (is_exception(recipient->stored))
        db_write(db,
                 "DELETE FROM exceptions WHERE status = ?1 AND operation = ?2 AND position = ?3",
                 DB_TEXT(status_to_string(recipient->stored.status)), DB_NUMBER(operation->number),
                 DB_NUMBER(position));
    if (is_exception(state))
        db_write(db, "INSERT INTO exceptions VALUES (?1, ?2, ?3, ?4)",
                 DB_TEXT(status_to_string(state.status)), DB_NUMBER(operation->number),
                 DB_NUMBER(position), DB_TEXT(reason_to_string(state.reason)));
    if (state.status == STATUS_HELD || state.status == STATUS_DISCARDED ||
        state.reason == REASON_UNKNOWN || is_exception(recipient->stored))
        recipient_add_lookalike_candidate(batch, operation->number, position);
    /* An approval finds its draft by this digest. */
    if (state.status == STATUS_HELD && state.reason == REASON_UNAPPROVED)
        db_write(db, "INSERT INTO aliases VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
                 DB_NUMBER(compute_content_digest(batch->reader, operation->client,
                                                  &operation->hash, recipient->address)),
                 DB_NUMBER(operation->number), DB_NUMBER(position));
}

void operation_write(struct batch *batch, struct operation *operation)
{
    for (size_t i = 0; i < operation->recipient_count; i++) {
        struct recipient *recipient = &operation->recipients[i];
        if (!recipient->unsaved)
            continue;
        db_write(batch_get_db(batch),
                 DB_BULK
                 "UPDATE recipients SET status = ?3, reason = ?4, changed = ?5, version = ?6,"
                 " attempt = ?7, doubt = ?8, releases = ?9, approval = ?10, note = ?11,"
                 " keyed_attempt = ?12"
                 " WHERE operation = ?1 AND position = ?2",
                 DB_NUMBER(operation->number), DB_NUMBER(i),
                 DB_TEXT(status_to_string(recipient->state.status)),
                 DB_TEXT(reason_to_string(recipient->state.reason)), DB_NUMBER(recipient->changed),
                 DB_NUMBER(recipient->version), DB_NUMBER(recipient->attempt),
                 DB_NUMBER(recipient->unknown_attempt), DB_NUMBER(recipient->releases),
                 DB_NUMBER(recipient->approval), DB_TEXT(recipient->note),
                 DB_NUMBER(recipient->keyed_attempt));
        recipient_update_indexes(batch, operation, i);
        recipient->stored = recipient->state;
        recipient->unsaved = false;
    }
    operation_update_revision(batch, operation);
    batch_adjust_count(batch, operation->client, operation->counted, -1);
    operation->counted = operation_get_stored_state(operation);
    batch_adjust_count(batch, operation->client, operation->counted, 1);
}

void queue_put(struct batch *batch, const struct operation *operation, struct queue_entry entry)
{
    struct db *db = batch_get_db(batch);
    bool queued = false;
    int resend = 0;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        const struct recipient *recipient = &operation->recipients[i];
        queued |= recipient->state.status == STATUS_QUEUED;
        if (!resend && recipient_awaits_resend(recipient))
            resend = recipient->unknown_attempt;
    }

    db_write(db, DB_BULK "DELETE FROM queue WHERE operation = ?1", DB_NUMBER(operation->number));
    if (!queued)
        return;
    claims_note_queued(batch, entry.due);
    db_write(db,
             "INSERT INTO queue (operation, upstream, client, resend, due, tries, waited, lane)"
             " VALUES (?1, coalesce((SELECT upstream FROM doubts"
             " WHERE operation = ?1 AND attempt = ?2), ?3), ?4, ?5, ?6, ?7, ?8, ?9)",
             DB_NUMBER(operation->number), DB_NUMBER(resend), DB_TEXT(entry.upstream),
             DB_TEXT(operation->client), DB_NUMBER(resend != 0), DB_NUMBER(entry.due),
             DB_NUMBER(entry.tries), DB_NUMBER(entry.waited_ms),
             DB_NUMBER(entry.due > batch_get_time(batch) ? RETRY_LANE
                                                         : address_hash_sender(operation->sender)));
}

void operation_save(struct batch *batch, struct operation *operation)
{
    operation_write(batch, operation);
    if (!operation->claimed)
        queue_put(
            batch, operation,
            (struct queue_entry){.upstream = operation->upstream, .due = batch_get_time(batch)});
}

void audit_add_changed_recipients(struct buffer *detail, const struct operation *operation)
{
    json_write_open(detail, "recipients", '[');
    for (size_t i = 0; i < operation->recipient_count; i++)
        if (operation->recipients[i].unsaved)
            json_write_string(detail, nullptr, operation->recipients[i].address);
    json_write_close(detail, ']');
}
