/* Tracks whether each sender received its 250.
 *
 * The pending acknowledgements are stored in the relay's own row, so ordinary mail costs no extra
 * statement, and after a crash they all count as unconfirmed. */
#include "../ledger_state.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>
#include <sendonce/ledger/disconnect.h>
#include <sendonce/ledger/submit.h>

#include "../audit/append.h"

void ack_open(struct ledger *ledger, int64_t operation)
{
    uint64_t entry = htobe64((uint64_t)operation);
    buffer_append(&ledger->acks.pending, &entry, sizeof entry);
    ledger->acks.changed = true;
}

void ack_close(struct ledger *ledger, int64_t operation)
{
    struct buffer *pending = &ledger->acks.pending;
    uint64_t entry = htobe64((uint64_t)operation);
    for (size_t end = pending->length; end; end -= sizeof entry) {
        char *found = pending->data + end - sizeof entry;
        if (memcmp(found, &entry, sizeof entry) == 0) {
            memmove(found, pending->data + pending->length - sizeof entry, sizeof entry);
            buffer_truncate(pending, pending->length - sizeof entry);
            ledger->acks.changed = true;
            return;
        }
    }
}

void ack_record_lost(struct batch *batch, int64_t number)
{
    struct operation *operation = operation_load(batch->reader, number);
    if (!operation)
        return;
    db_write(batch_get_db(batch),
             "INSERT INTO suspects SELECT content_mark, operation, position, 1 FROM recipients"
             " WHERE operation = ?1 AND content_mark IS NOT NULL"
             " ON CONFLICT (content_mark, operation, position) DO UPDATE SET unconfirmed = 1",
             DB_NUMBER(number));
    audit_begin_event(batch, AUDIT_UNCONFIRMED, operation, RELAY_ACTOR);
    audit_end_event(batch);
    operation_free(&operation);
}

struct ack_request {
    struct ledger_request request;
    int64_t operation;
    bool confirmed;
};

static void apply_ack(struct batch *batch, struct ledger_request *request)
{
    struct ack_request *ack = CONTAINER_OF(request, struct ack_request, request);
    ack_close(batch->ledger, ack->operation);
    if (!ack->confirmed)
        ack_record_lost(batch, ack->operation);
}

static void finish_ack(struct ledger *, struct ledger_request *request)
{
    free(CONTAINER_OF(request, struct ack_request, request));
}

void ledger_record_ack(struct ledger *ledger, int64_t operation, bool confirmed)
{
    static const struct request_kind kind = {
        .apply = apply_ack, .finish = finish_ack, .is_concurrent = true, .persistent = true};
    struct ack_request *ack = NEW(struct ack_request);
    ack->operation = operation;
    ack->confirmed = confirmed;
    ledger_post(ledger, &ack->request, &kind);
}

static void apply_disconnect(struct batch *batch, struct ledger_request *request)
{
    int64_t ack = CONTAINER_OF(request, struct disconnect_request, request)->submission->ack_id;
    if (!ack)
        return;
    ack_close(batch->ledger, ack);
    ack_record_lost(batch, ack);
}

void ledger_record_disconnect(struct ledger *ledger, struct disconnect_request *disconnect)
{
    static const struct request_kind kind = {.apply = apply_disconnect,
                                             .finish = ledger_reply,
                                             .is_concurrent = true,
                                             .blocks_connection = true};
    ledger_post(ledger, &disconnect->request, &kind);
}
