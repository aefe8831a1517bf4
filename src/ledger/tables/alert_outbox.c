/* Queries for alerts, and the alert outbox. */
#include <sendonce/ledger/alert_outbox.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>
#include <sendonce/ledger/task_lease.h>

#include "../audit/append.h"
#include "../batch.h"
#include "../db/driver.h"
#include "../direct_call.h"
#include "../salvage/repair.h"

#define CHAIN_HEAD "chain-head"
#define ERASURES "alerts-erasures"
static constexpr int64_t INITIAL_LOOKBACK_MS = 30 * SECOND;

void alertable_events_for_each(struct ledger_reader *reader, int64_t first, int64_t last,
                               void (*visit)(const struct alertable_event *event, void *context),
                               void *context)
{
    struct db_rows rows = db_query(
        reader->db,
        "SELECT seq, time, event, decompress(detail), events.id, client, sender, subject "
        "FROM events LEFT JOIN operations ON operations.number = events.operation "
        "WHERE seq >= ?1 AND seq <= ?2 AND event IN ('held', 'failed', 'rejected', 'paused', "
        "'suspended', 'unreachable', 'throttled', 'resumed', 'recovered', 'reachable', "
        "'unthrottled', 'evidence', 'delivery', 'flood', 'salvaged', '" CHAIN_HEAD
        "') ORDER BY seq",
        DB_NUMBER(first), DB_NUMBER(last));
    while (db_next(&rows)) {
        const struct alertable_event event = {
            .seq = db_get_integer(&rows, 0),
            .time = db_get_integer(&rows, 1),
            .name = db_get_text(&rows, 2),
            .detail = db_get_text(&rows, 3),
            .id = db_get_text(&rows, 4),
            .client = db_get_text(&rows, 5),
            .sender = db_get_text(&rows, 6),
            .subject = db_get_text(&rows, 7),
        };
        visit(&event, context);
    }
}

int64_t find_first_recent_event(struct ledger_reader *reader)
{
    return 1 + db_query_number(reader->db,
                               "SELECT seq FROM events WHERE time < ?1 ORDER BY seq DESC LIMIT 1",
                               DB_NUMBER(reader->metadata.wall - INITIAL_LOOKBACK_MS));
}

int64_t count_waiting_holds(struct ledger_reader *reader, const char *client, bool drafts,
                            int64_t *since)
{
    struct db_rows rows = db_query(
        reader->db,
        "SELECT COUNT(DISTINCT held.operation), MIN(changed) FROM exceptions AS held "
        "JOIN recipients USING (operation, position) "
        "WHERE held.status = 'held' AND (held.reason = 'unapproved') = (?1 = 1) "
        "AND (?2 = '' OR ?2 = (SELECT client FROM operations WHERE number = held.operation))",
        DB_NUMBER(drafts), DB_CLIENT(client));
    int64_t count = 0;
    while (db_next(&rows)) {
        count = db_get_integer(&rows, 0);
        *since = db_get_integer(&rows, 1);
    }
    return count;
}

static char *format_task_name(const char *receiver)
{
    return string_format("alerts:%s", receiver);
}

void outbox_clear(struct outbox *outbox)
{
    for (struct outbox_slot *slot = outbox->slots; slot < outbox->slots + outbox->slot_count;
         slot++) {
        free(slot->examples);
        free(slot->body);
        *slot = (struct outbox_slot){.topic = slot->topic};
    }
}

void outbox_load(struct ledger_reader *reader, struct outbox *outbox)
{
    outbox_clear(outbox);
    char *task_name = format_task_name(outbox->receiver);
    outbox->next_seq = task_get_progress(reader, task_name);
    outbox->erasures = task_get_progress(reader, ERASURES);
    free(task_name);

    struct db_rows rows = db_query(reader->db,
                                   "SELECT topic, gathered, examples, sealed, body, tries, due "
                                   "FROM alerts WHERE receiver = ?1",
                                   DB_TEXT(outbox->receiver));
    while (db_next(&rows))
        for (size_t i = 0; i < outbox->slot_count; i++)
            if (!strcmp(outbox->slots[i].topic, db_get_text(&rows, 0)))
                outbox->slots[i] = (struct outbox_slot){
                    .topic = outbox->slots[i].topic,
                    .pending_count = db_get_integer(&rows, 1),
                    .examples = string_copy(db_get_text(&rows, 2)),
                    .finalized_at = db_get_integer(&rows, 3),
                    .body = string_copy(db_get_text(&rows, 4)),
                    .tries = db_get_integer(&rows, 5),
                    .due = db_get_integer(&rows, 6),
                };
}

bool ledger_acquire_outbox(struct ledger *ledger, const char *receiver, int64_t lease)
{
    char *task_name = format_task_name(receiver);
    bool acquired = ledger_acquire_task_lease(ledger, task_name, lease);
    free(task_name);
    return acquired;
}

static void save_step(struct batch *batch, void *argument)
{
    struct outbox *outbox = argument;
    outbox->stale = outbox->erasures != task_get_progress(batch_get_reader(batch), ERASURES);
    if (outbox->stale)
        return;
    char *task_name = format_task_name(outbox->receiver);
    task_save_progress(batch, task_name, outbox->next_seq);
    free(task_name);

    for (const struct outbox_slot *slot = outbox->slots; slot < outbox->slots + outbox->slot_count;
         slot++)
        if (slot->changed)
            db_write(batch_get_db(batch),
                     "INSERT INTO alerts (receiver, topic, gathered, examples, sealed, body, "
                     "tries, due) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
                     "ON CONFLICT (receiver, topic) DO UPDATE SET gathered = ?3, examples = ?4, "
                     "sealed = ?5, body = ?6, tries = ?7, due = ?8",
                     DB_TEXT(outbox->receiver), DB_TEXT(slot->topic),
                     DB_NUMBER(slot->pending_count), DB_TEXT(slot->examples),
                     DB_NUMBER(slot->finalized_at), DB_TEXT(slot->body), DB_NUMBER(slot->tries),
                     DB_NUMBER(slot->due));
}

bool ledger_save_outbox(struct ledger *ledger, struct outbox *outbox, struct error *error)
{
    if (!ledger_call_repeatable(ledger, save_step, nullptr, outbox, error))
        return false;
    if (outbox->stale)
        return error_set(error, "an erasure has changed the outbox, so it will be read again");
    for (size_t i = 0; i < outbox->slot_count; i++)
        outbox->slots[i].changed = false;
    return true;
}

void ledger_repair_outbox(struct ledger *ledger, struct ledger_reader *reader)
{
    if (reader->db->has_corrupt_page && ledger_request_repair(ledger, &(struct error){}))
        reader->db->has_corrupt_page = false;
}

void outbox_erase_text(struct batch *batch, const char *text)
{
    struct db *db = batch_get_db(batch);
    char *pattern = string_format("%%%s%%", text);
    db_write(db, "UPDATE alerts SET examples = NULL WHERE lower(examples) LIKE lower(?1)",
             DB_TEXT(pattern));
    db_write(db,
             "UPDATE alerts SET body = NULL, gathered = gathered + 1, sealed = 0"
             " WHERE lower(body) LIKE lower(?1)",
             DB_TEXT(pattern));
    task_save_progress(batch, ERASURES, task_get_progress(batch_get_reader(batch), ERASURES) + 1);
    free(pattern);
}

bool chain_head_is_due(struct ledger_reader *reader)
{
    int64_t last = task_get_progress(reader, CHAIN_HEAD);
    if (!last)
        last = db_query_number(reader->db, "SELECT time FROM events ORDER BY seq LIMIT 1");
    /* The absolute difference keeps a past forward clock step from postponing the next event. */
    return last && llabs(reader->metadata.wall - last) >= DAY;
}

static void chain_head_step(struct batch *batch, void *)
{
    struct ledger_reader *reader = batch_get_reader(batch);
    if (!chain_head_is_due(reader))
        return;
    const struct ledger_metadata metadata = reader->metadata;
    char chain[2 * DIGEST_SIZE + 1];
    hex_encode(metadata.chain.bytes, DIGEST_SIZE, chain);
    char *text = string_format("%" PRId64 ":%s", metadata.seq, chain);
    struct buffer *detail = audit_begin_event(batch, AUDIT_CHAIN_HEAD, nullptr, "relay");
    json_write_string(detail, "head", text);
    audit_end_event(batch);
    free(text);
    task_save_progress(batch, CHAIN_HEAD, metadata.wall);
}

bool ledger_record_chain_head(struct ledger *ledger, struct error *error)
{
    return ledger_call(ledger, chain_head_step, nullptr, error);
}
