/* This relay's row and lease in the ledger, and recovery of stopped relays' work.
 *
 * All of a relay's claims refer to its row. Recovery runs only in an exclusive batch, so a relay
 * that finds its row knows that no other takes its work before its own batch ends. That check
 * fences every intent. */
#include "db/newest_version.h"
#include "ledger_state.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/log.h>

#include "queue/outcome.h"

#define RENEW_LEASE "UPDATE relays SET lease = ?2, receipts = ?3 WHERE "

static constexpr int HEARTBEATS_PER_LEASE = 5;

static void recover_relay(struct batch *batch, int64_t relay, bool is_confirmed_dead)
{
    struct db *db = batch_get_db(batch);
    struct buffer pending_acks = {};
    struct db_rows rows =
        db_query(db, "SELECT receipts FROM relays WHERE number = ?1", DB_NUMBER(relay));
    while (db_next(&rows))
        buffer_append(&pending_acks, db_get_blob(&rows, 0).data, db_get_blob(&rows, 0).length);
    for (uint64_t number, at = 0; at + sizeof number <= pending_acks.length; at += sizeof number) {
        memcpy(&number, pending_acks.data + at, sizeof number);
        ack_record_lost(batch, (int64_t)be64toh(number));
    }
    buffer_destroy(&pending_acks);

    outcomes_recover(batch, relay, is_confirmed_dead);
    db_write(db, "DELETE FROM relays WHERE number = ?1", DB_NUMBER(relay));
}

/* Holding the data directory's lock proves that its previous runs are dead; other relays may only
 * be frozen. After the first batch, a row with this name was either abandoned by this run, or
 * belongs to a live clone from a snapshot of the running machine. */
static void recover_stopped(struct batch *batch)
{
    struct ledger *ledger = batch->ledger;
    struct db *db = batch_get_db(batch);
    int64_t expired =
        batch->started_ms < ledger->lease.recovery_grace_until ? 0 : batch_get_time(batch);
    if (db->is_concurrent) {
        int64_t earliest_lease = db_read_number(&ledger->lease.earliest_lease);
        if (earliest_lease && earliest_lease < expired)
            db_require_exclusive(db);
        return;
    }
    for (;;) {
        struct db_rows rows =
            db_query(db,
                     "SELECT number, name FROM relays WHERE number <> ?1"
                     " AND (lease < ?2 OR (name = ?3 AND started BETWEEN ?4 AND ?5))",
                     DB_NUMBER(batch->relay), DB_NUMBER(db->shared ? expired : INT64_MAX),
                     DB_TEXT(ledger->lease.name),
                     DB_NUMBER(ledger->lease.has_run ? ledger->lease.started : 0),
                     DB_NUMBER(ledger->lease.has_run ? ledger->lease.started : INT64_MAX));
        if (!db_next(&rows))
            return;
        int64_t relay = db_get_integer(&rows, 0);
        bool is_confirmed_dead =
            !db->shared ||
            (!ledger->lease.has_run && strcmp(db_get_text(&rows, 1), ledger->lease.name) == 0);
        db_finish(&rows);
        recover_relay(batch, relay, is_confirmed_dead);
    }
}

static bool is_heartbeat_due(const struct batch *batch)
{
    const struct ledger *ledger = batch->ledger;
    int64_t interval_ms = ledger->options.lease / HEARTBEATS_PER_LEASE;
    return !ledger->lease.last_heartbeat ||
           (batch->reader->db->shared &&
            batch->started_ms - ledger->lease.last_heartbeat >= interval_ms);
}

void relay_query_leases(struct batch *batch)
{
    struct lease_state *state = &batch->ledger->lease;
    struct db *db = batch_get_db(batch);
    if (!state->relay || batch->skips_lease)
        return;
    state->own_lease =
        db_query_async(db, "SELECT lease FROM relays WHERE number = ?1" NEWEST_VERSION("lease"),
                       DB_NUMBER(state->relay));
    if (db->is_concurrent && is_heartbeat_due(batch))
        state->earliest_lease = db_query_async(
            db, "SELECT min(lease) FROM relays WHERE number <> ?1", DB_NUMBER(state->relay));
}

void relay_begin_batch(struct batch *batch)
{
    struct ledger *ledger = batch->ledger;
    struct db *db = batch_get_db(batch);
    int64_t lease = ledger->options.lease;
    int64_t since_heartbeat_ms = batch->started_ms - ledger->lease.last_heartbeat;
    batch->relay = ledger->lease.relay;
    batch->heartbeat = is_heartbeat_due(batch);

    if (batch->relay && db->shared && !db_read_number(&ledger->lease.own_lease))
        batch->relay = 0;

    /* After a database outage, give the other relays time to reconnect. */
    if (ledger->lease.has_run && since_heartbeat_ms >= lease / 2)
        ledger->lease.recovery_grace_until = batch->started_ms + lease / 2;
    if (ledger->options.serving && !batch->relay) {
        db_require_exclusive(db);
        batch->relay = ++batch->reader->metadata.relay;
        batch->heartbeat = true;
        ledger->acks.changed = true;
        if (!ledger->lease.started)
            ledger->lease.started = batch->reader->metadata.wall;
        db_write(db, "INSERT INTO relays VALUES (?1, ?2, ?3, 0, NULL)", DB_NUMBER(batch->relay),
                 DB_TEXT(ledger->lease.name), DB_NUMBER(ledger->lease.started));
    }
    if (batch->heartbeat)
        recover_stopped(batch);
}

void relay_end_batch(struct batch *batch)
{
    struct ledger *ledger = batch->ledger;
    if (!batch->relay || !(batch->heartbeat || ledger->acks.changed))
        return;
    db_write(batch_get_db(batch),
             batch_get_db(batch)->shared
                 ? RENEW_LEASE IS_NEWEST_VERSION("relays", "number = ?1", "lease")
                 : RENEW_LEASE "number = ?1",
             DB_NUMBER(batch->relay), DB_NUMBER(batch_get_time(batch) + ledger->options.lease),
             DB_BLOB(ledger->acks.pending.data, ledger->acks.pending.length));
}

void relay_on_commit(struct batch *batch)
{
    struct ledger *ledger = batch->ledger;
    if (ledger->lease.relay && batch->relay && ledger->lease.relay != batch->relay)
        log_warning("this relay was silent for longer than its lease, and another took its work");
    ledger->lease.relay = batch->relay;
    ledger->lease.has_run = true;
    ledger->acks.changed = false;
    if (batch->heartbeat) {
        ledger->lease.last_heartbeat = batch->started_ms;
        ledger->lease.expires_ms =
            batch_get_db(batch)->shared ? batch->started_ms + ledger->options.lease : INT64_MAX;
    }
}

void relay_leave(struct batch *batch)
{
    if (batch->relay)
        recover_relay(batch, batch->relay, true);
    batch->relay = 0;
}

void relay_abandon(struct ledger *ledger)
{
    ledger->lease.relay = 0;
}

int64_t relay_get_tick_ms(const struct ledger *ledger)
{
    int64_t heartbeat = ledger->options.lease / HEARTBEATS_PER_LEASE;
    return ledger->options.url && heartbeat < SECOND ? heartbeat : SECOND;
}

bool ledger_may_send(struct ledger *ledger, const struct job *job)
{
    /* This order prevents a lease renewed under a new number from validating a job of the old one.
     */
    return clock_monotonic_ms() < ledger->lease.expires_ms && job->relay == ledger->lease.relay;
}
