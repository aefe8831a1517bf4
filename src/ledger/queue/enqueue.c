/* Adds new operations to the queue. A row is deferred until the claims have taken the older mail,
 * so that it can be inserted as claimed, and the operation is not read back. */
#include "enqueue.h"

#include <stdlib.h>

#include <sendonce/policy/address.h>

#include "../ledger_state.h"
#include "../operation/rows.h"
#include "outcome.h"
#include "rates.h"

static bool is_entirely_queued(const struct operation *operation)
{
    for (size_t i = 0; i < operation->recipient_count; i++)
        if (operation->recipients[i].state.status != STATUS_QUEUED)
            return false;
    return true;
}

/* Returns nullptr unless a claim can take `operation` without consulting a rate. */
static struct claim *find_claim(struct ledger *ledger, const struct operation *operation)
{
    const struct queue_partition partition = {operation->upstream, operation->client, .resend = 0};
    for (struct task *task = ledger->claims.waiting.first; task; task = task->next) {
        struct claim *claim = claim_from_task(task);
        if (!claim->is_probe && !claim->rate.count &&
            !rates_find_for_client(claim, operation->client).count &&
            claim_can_serve(ledger, claim, &partition) && claim_get_capacity(ledger, claim))
            return claim;
    }
    return nullptr;
}

static void insert_row(struct batch *batch, const struct operation *operation, struct claim *claim)
{
    db_write(batch_get_db(batch),
             DB_BULK "INSERT INTO queue (operation, relay, upstream, client, due, lane)"
                     " VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
             DB_NUMBER(operation->number), DB_NUMBER(claim ? batch->relay : 0),
             DB_TEXT(operation->upstream), DB_TEXT(operation->client),
             DB_NUMBER(batch_get_time(batch)), DB_NUMBER(address_hash_sender(operation->sender)));
    if (claim) {
        struct job *job = job_new(operation_copy(operation), operation->upstream);
        job->due = batch_get_time(batch);
        claim_add_job(batch, claim, job);
    } else {
        claims_note_queued(batch, batch_get_time(batch));
    }
    free(operation->recipients);
}

/* No later request of the batch can change an operation whose recipients are all queued. A bisected
 * batch runs without the claims. */
void queue_add_operation(struct batch *batch, const struct operation *operation)
{
    if (operation->body.bytes && is_entirely_queued(operation) &&
        !batch->ledger->isolation.is_active)
        array_push(&batch->ledger->claims.new_operations, *operation);
    else
        insert_row(batch, operation, nullptr);
}

bool queue_insert_new_operations(struct batch *batch, bool may_claim)
{
    struct claim_state *claims = &batch->ledger->claims;
    bool has_unclaimed = false;
    for (size_t i = 0; i < claims->new_operations.count; i++) {
        const struct operation *operation = &claims->new_operations.items[i];
        struct claim *claim = may_claim ? find_claim(batch->ledger, operation) : nullptr;
        has_unclaimed |= !claim;
        insert_row(batch, operation, claim);
    }
    claims->new_operations.count = 0;
    return has_unclaimed;
}
