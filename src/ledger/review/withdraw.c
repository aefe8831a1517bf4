/* Withdrawing an approval, and stopping the mail that it had queued. */
#include <sendonce/ledger/decide.h>

#include <stdlib.h>

#include <sendonce/base/memory.h>

#include "../audit/append.h"
#include "../ledger_state.h"
#include "../operation/rows.h"
#include "../operation/save.h"
#include "../store.h"
#include "approval.h"
#include "withdraw.h"

#define WITHDRAWN "its approval was withdrawn"

static void end_approval(struct batch *batch, const struct withdrawal *withdrawal,
                         const char *client, const struct digest *hash)
{
    struct db *db = batch_get_db(batch);
    db_write(db,
             "UPDATE approvals SET ended_by = ?2,"
             " expires = CASE WHEN expires < ?3 THEN expires ELSE ?3 END WHERE number = ?1",
             DB_NUMBER(withdrawal->approval), DB_TEXT(withdrawal->actor),
             DB_NUMBER(batch_get_time(batch)));
    db_write(db, "DELETE FROM unused_approvals WHERE approval = ?1",
             DB_NUMBER(withdrawal->approval));
    char text[DIGEST_TEXT_SIZE];
    struct buffer *detail = audit_begin_event(batch, AUDIT_WITHDRAWN, nullptr, withdrawal->actor);
    json_write_integer(detail, "approval", withdrawal->approval);
    audit_add_logged_field(batch, "client", client);
    audit_add_logged_field(batch, "hash", digest_format(hash, text));
    json_write_string(detail, "reason", withdrawal->reason);
    audit_end_event(batch);
}

/* A recipient that awaits a resend may have been sent, so its hold reason is `unknown`. */
static enum reason get_hold_reason(const struct recipient *recipient)
{
    return recipient_awaits_resend(recipient) ? REASON_UNKNOWN : REASON_UNAPPROVED;
}

static void hold_recipients(struct batch *batch, struct operation *operation, enum reason reason,
                            const char *actor, const char *note)
{
    bool held = false;
    /* Consecutive recipients usually have the same approval. */
    int64_t approval = 0;
    bool is_withdrawn = false;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        struct recipient *recipient = &operation->recipients[i];
        if (!recipient->approval || recipient->state.status != STATUS_QUEUED ||
            get_hold_reason(recipient) != reason)
            continue;
        if (recipient->approval != approval) {
            approval = recipient->approval;
            is_withdrawn = approval_is_withdrawn(batch, approval);
        }
        if (is_withdrawn) {
            recipient_set_state(batch, recipient, (struct state){STATUS_HELD, reason}, note);
            held = true;
        }
    }
    if (!held)
        return;
    struct buffer *detail = audit_begin_event(batch, AUDIT_HELD, operation, actor);
    audit_add_logged_field(batch, "reason", reason_to_string(reason));
    audit_add_logged_field(batch, "note", WITHDRAWN);
    audit_add_changed_recipients(detail, operation);
    audit_end_event(batch);
    batch_increment_counter(batch, operation->client, COUNTER_HELD);
    operation->claimed = false;
    operation_save(batch, operation);
}

static void hold_unapproved(struct batch *batch, struct operation *operation, const char *actor,
                            const char *note)
{
    hold_recipients(batch, operation, REASON_UNAPPROVED, actor, note);
    hold_recipients(batch, operation, REASON_UNKNOWN, actor, note);
}

void apply_pending_withdrawals(struct batch *batch, struct operation *operation)
{
    hold_unapproved(batch, operation, RELAY_ACTOR, WITHDRAWN);
}

static void hold_operation(struct batch *batch, struct withdrawal *withdrawal, int64_t number)
{
    struct operation *operation = operation_load(batch->reader, number);
    for (size_t i = 0; operation && i < operation->recipient_count; i++) {
        const struct recipient *recipient = &operation->recipients[i];
        if (recipient->approval == withdrawal->approval && recipient->state.status == STATUS_QUEUED)
            ++*(operation->claimed ? &withdrawal->sending : &withdrawal->held);
    }
    if (operation && !operation->claimed)
        hold_unapproved(batch, operation, withdrawal->actor, withdrawal->reason);
    operation_free(&operation);
}

static void hold_queued(struct batch *batch, struct withdrawal *withdrawal, const char *client)
{
    for (int64_t number = 0;
         (number = db_query_number(batch_get_db(batch),
                                   "SELECT operation FROM queue WHERE operation > ?1"
                                   " AND client = ?2 AND EXISTS (SELECT 1 FROM recipients AS r"
                                   " WHERE r.operation = queue.operation AND r.approval = ?3)"
                                   " ORDER BY operation LIMIT 1",
                                   DB_NUMBER(number), DB_TEXT(client),
                                   DB_NUMBER(withdrawal->approval)));)
        hold_operation(batch, withdrawal, number);
}

static void apply_withdrawal(struct batch *batch, void *argument)
{
    struct withdrawal *withdrawal = argument;
    char *client = nullptr;
    struct digest hash = {};
    struct db_rows rows =
        db_query(batch_get_db(batch),
                 "SELECT client, hash FROM approvals WHERE number = ?1 AND ?2 IN ('', client)",
                 DB_NUMBER(withdrawal->approval), DB_CLIENT(withdrawal->client));
    while (db_next(&rows)) {
        free(client);
        client = string_copy(db_get_text(&rows, 0));
        hash = column_get_digest(&rows, 1);
    }
    withdrawal->found = client;
    withdrawal->held = withdrawal->sending = 0;
    withdrawal->was_withdrawn = approval_is_withdrawn(batch, withdrawal->approval);
    if (client && !withdrawal->was_withdrawn) {
        end_approval(batch, withdrawal, client, &hash);
        hold_queued(batch, withdrawal, client);
    }
    free(client);
}

bool ledger_withdraw(struct ledger *ledger, struct withdrawal *withdrawal, struct error *error)
{
    return ledger_call(ledger, apply_withdrawal, withdrawal, error);
}
