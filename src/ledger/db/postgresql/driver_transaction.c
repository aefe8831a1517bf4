/* PostgreSQL transactions: their locks, and the lookup of a commit whose reply was lost.
 *
 * Every writing transaction holds the ledger lock: exclusively, or shared if it is concurrent. The
 * functions in schema/3/concurrency.sql take a concurrent transaction's other locks. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <sendonce/base/clock.h>

#include "../newest_version.h"
#include "driver_state.h"

/* The ledger lock's two halves spell "send" and "once". */
#define LOCK_CLASS "1936027236"
#define LOCK_OBJECT "1869505381"
#define BEGIN_WRITING "BEGIN ISOLATION LEVEL READ COMMITTED"
#define LOCK_EXCLUSIVELY "SELECT pg_advisory_xact_lock(" LOCK_CLASS ", " LOCK_OBJECT ")"
static constexpr int LOCK_TRIES = 8;
static constexpr int64_t COMMIT_LOOKUP_TIMEOUT_MS = 2 * SECOND;
static constexpr int LOOKUP_PAUSE_MICROSECONDS = 100000;
static constexpr int WRITES_BETWEEN_VACUUMS = 20000;

bool postgresql_ensure_connection(struct postgresql_db *postgresql, struct error *error)
{
    if (postgresql->pipeline.connection)
        return true;
    for (size_t i = 0; i < DB_STATEMENT_SLOTS; i++)
        postgresql->db.statements[i].prepared = nullptr;
    for (size_t i = 0; i < postgresql->bulk_writes.count; i++)
        postgresql->bulk_writes.items[i]->statement.prepared = nullptr;
    /* A response timeout would hide the lock timeout, which triggers evict_silent_holders(). */
    int64_t lock_timeout_ms = MIN(postgresql->options.lease / 4, RESPONSE_TIMEOUT_MS / 2);
    AUTO_FREE char *settings = string_format("SET lock_timeout = %" PRId64, lock_timeout_ms);
    return pipeline_open(&postgresql->pipeline, &postgresql->options, error) &&
           pipeline_script(&postgresql->pipeline, settings, error);
}

/* Terminates the sessions of frozen lock holders, which would block every other relay. */
static void evict_silent_holders(struct postgresql_db *postgresql)
{
    AUTO_FREE char *sql = string_format(
        "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
        " WHERE locktype = 'advisory' AND granted AND classid = " LOCK_CLASS
        " AND objid = " LOCK_OBJECT " AND datname = current_database()"
        " AND wait_event_type = 'Client' AND query_start < now() - interval '%" PRId64 " ms'",
        postgresql->options.lease / 8);
    pipeline_queue(&postgresql->pipeline, sql);
}

static void reset_transaction(struct postgresql_db *postgresql)
{
    db_finish(&postgresql->reservation_rows);
    postgresql->db.is_commit_unknown = false;
    postgresql->is_begin_pending = false;
    postgresql->is_autocommit = false;
    postgresql->needs_write_lock = false;
    postgresql->ticket = 0;
    postgresql->reserved_number = 0;
}

void postgresql_begin(struct db *db, bool writing)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    struct pipeline *pipeline = &postgresql->pipeline;
    struct error error;
    reset_transaction(postgresql);

    /* Retry after a connection that died while idle, or a lock timeout. */
    for (int tries = 0; tries < LOCK_TRIES; tries++) {
        bool was_open = pipeline->connection;
        bool has_timed_out = strcmp(pipeline->state, LOCK_TIMED_OUT) == 0;
        if (!postgresql_ensure_connection(postgresql, &error))
            break;
        pipeline_queue(pipeline,
                       writing ? BEGIN_WRITING : "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        if (has_timed_out)
            evict_silent_holders(postgresql);
        if (writing)
            pipeline_queue(pipeline, LOCK_EXCLUSIVELY);
        if (pipeline_exchange(pipeline, &error))
            return;
        if (strcmp(pipeline->state, LOCK_TIMED_OUT) != 0 && !was_open)
            break;
    }
    db_fail(db, "%s", error.text);
}

void postgresql_begin_async(struct db *db, const struct db_reservation *reservation)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    reset_transaction(postgresql);
    if (!postgresql->pipeline.connection) {
        db->has_conflict = true;
        db_fail(db, "PostgreSQL: the connection was lost");
        return;
    }
    postgresql->is_begin_pending = true;
    postgresql_queue(db, BEGIN_WRITING);
    if (!reservation) {
        postgresql_queue(db, LOCK_EXCLUSIVELY);
        return;
    }
    postgresql->needs_write_lock = true;
    postgresql_queue(db, "SELECT pg_advisory_xact_lock_shared(" LOCK_CLASS ", " LOCK_OBJECT ")");
    if (reservation->operation_count)
        postgresql->reservation_rows =
            db_query_async(db, "SELECT ticket, first_number FROM reserve_operations(?1, ?2)",
                           reservation->digests, DB_NUMBER(reservation->operation_count));
}

void postgresql_begin_autocommit(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    struct error error;
    reset_transaction(postgresql);
    postgresql->is_autocommit = true;
    postgresql->is_begin_pending = postgresql->pipeline.connection;
    if (!postgresql_ensure_connection(postgresql, &error))
        db_fail(db, "%s", error.text);
}

int64_t postgresql_get_reserved_number(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    while (db_next(&postgresql->reservation_rows)) {
        postgresql->ticket = db_get_integer(&postgresql->reservation_rows, 0);
        postgresql->reserved_number = db_get_integer(&postgresql->reservation_rows, 1);
    }
    return postgresql->reserved_number;
}

void postgresql_take_write_lock(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    if (!postgresql->needs_write_lock)
        return;
    postgresql->needs_write_lock = false;
    /* Otherwise the lock would be held while the results of prefetched queries return. */
    if (pipeline_has_pending_result(&postgresql->pipeline))
        postgresql_flush(db);
    int64_t first_number = postgresql_get_reserved_number(db);
    postgresql_queue(db, "SELECT take_write_lock(?1, ?2)", DB_OPTIONAL(postgresql->ticket),
                     DB_OPTIONAL(first_number));
}

/* Determines whether a commit whose reply was lost, or whose replication wait was canceled, is
 * durable. Each commit stores its number in `writers`, and once the lock is acquired the lost
 * transaction has ended. */
static void look_up_commit(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    struct error cause = db->error;
    bool known = false;
    bool committed = false;
    for (int64_t deadline = clock_monotonic_ms() + COMMIT_LOOKUP_TIMEOUT_MS;
         !known && clock_monotonic_ms() < deadline;) {
        db_begin(db, true);
        committed = db_query_number(db, "SELECT commits FROM writers WHERE writer = ?1",
                                    DB_NUMBER(postgresql->writer)) == postgresql->commits;
        /* Writing makes this wait for the standbys, as the lost commit would have. */
        db_write(db, "UPDATE writers SET commits = commits WHERE writer = ?1",
                 DB_NUMBER(postgresql->writer));
        db_write(db, "COMMIT");
        known = postgresql_flush(db);
        if (!known) {
            pipeline_close(&postgresql->pipeline);
            usleep(LOOKUP_PAUSE_MICROSECONDS);
        }
    }
    db->changed = true;
    db->has_conflict = false;
    db->is_commit_unknown = !known;
    db->failed = !(known && committed);
    error_set(&db->error, "%s%s", cause.text, known ? "" : "; it may still have been committed");
}

/* These tables accumulate dead rows faster than autovacuum removes them. */
void postgresql_run_maintenance(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    struct error ignored;
    if (postgresql->writes < WRITES_BETWEEN_VACUUMS || !postgresql->pipeline.connection)
        return;
    postgresql->writes = 0;
    if (pipeline_script(&postgresql->pipeline,
                        "VACUUM (SKIP_LOCKED, TRUNCATE false, INDEX_CLEANUP on)"
                        " queue, head, relays, writers, counts, activity",
                        &ignored))
        (void)pipeline_script(&postgresql->pipeline,
                              BEGIN_WRITING "; SELECT advance_queue_epoch(); COMMIT", &ignored);
}

/* Keeps the connection after a conflict, since the batch runs again immediately. */
static void roll_back(struct postgresql_db *postgresql)
{
    struct pipeline *pipeline = &postgresql->pipeline;
    for (size_t i = 0; i < postgresql->bulk_writes.count; i++)
        bulk_write_clear(postgresql->bulk_writes.items[i]);
    postgresql->bulk_size = 0;
    if (!postgresql->db.has_conflict || !pipeline->connection) {
        pipeline_close(pipeline);
        return;
    }
    pipeline_queue(pipeline, "ROLLBACK");
    (void)pipeline_exchange(pipeline, &(struct error){});
}

void postgresql_end(struct db *db)
{
    struct postgresql_db *postgresql = postgresql_from_db(db);
    if (postgresql->is_autocommit) {
        if (db->failed || (db->changed && !postgresql_flush(db)))
            roll_back(postgresql);
        return;
    }
    db_finish(&postgresql->reservation_rows);
    if (db->changed)
        db_write(db, UPSERT_NEWEST_VERSION("writers", "writer = ?1", "commits = ?2", "?1, ?2"),
                 DB_NUMBER(postgresql->writer), DB_NUMBER(++postgresql->commits));
    postgresql->needs_write_lock = false;
    if (db->failed) {
        roll_back(postgresql);
        return;
    }
    postgresql_queue(db, "COMMIT");
    if (postgresql_flush(db))
        return;
    pipeline_close(&postgresql->pipeline);
    /* A data error or a conflict is the server's reply that it rolled back. */
    if (db->changed && !db->is_data_error && !db->has_conflict)
        look_up_commit(db);
}
