/* The migration runner. */
#include "schema.h"

#include <inttypes.h>

#include <sendonce/base/digest.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/progress.h>

#include "driver.h"

/* A released script never changes. A new version adds its scripts at the end. */
/* clang-format off */
static const struct migration {
    int64_t version;
    const unsigned char *script;
    bool postgresql_only;
} migrations[] = {
    {1, .script = (const unsigned char[]){
#embed "schema/1/mail.sql" suffix(, 0)
    }},
    {1, .script = (const unsigned char[]){
#embed "schema/1/tokens.sql" suffix(, 0)
    }},
    {1, .script = (const unsigned char[]){
#embed "schema/1/search.sql" suffix(, 0)
    }},
    {1, .script = (const unsigned char[]){
#embed "schema/1/alerts.sql" suffix(, 0)
    }},
    {1, .script = (const unsigned char[]){
#embed "schema/1/postgresql.sql" suffix(, 0)
    }, .postgresql_only = true},
    {2, .script = (const unsigned char[]){
#embed "schema/2/search.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/clock.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/dedup.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/recipient_count.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/event_gaps.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/damage.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/rules.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/outbound.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/delivery_events.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/sender_lanes.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/callbacks.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/client_counts.sql" suffix(, 0)
    }},
    {2, .script = (const unsigned char[]){
#embed "schema/2/assignee.sql" suffix(, 0)
    }},
    {3, .script = (const unsigned char[]){
#embed "schema/3/compression.sql" suffix(, 0)
    }, .postgresql_only = true},
    {3, .script = (const unsigned char[]){
#embed "schema/3/records.sql" suffix(, 0)
    }},
    {3, .script = (const unsigned char[]){
#embed "schema/3/concurrency.sql" suffix(, 0)
    }, .postgresql_only = true},
    {3, .script = (const unsigned char[]){
#embed "schema/3/body_uploads.sql" suffix(, 0)
    }, .postgresql_only = true},
    {3, .script = (const unsigned char[]){
#embed "schema/3/queue_epoch.sql" suffix(, 0)
    }, .postgresql_only = true},
    {3, .script = (const unsigned char[]){
#embed "schema/3/revision.sql" suffix(, 0)
    }},
};
/* clang-format on */

static int64_t get_latest_version(void)
{
    return migrations[COUNT_OF(migrations) - 1].version;
}

int64_t schema_get_version(struct db *db)
{
    if (db->failed || !db->driver->has_table(db, "head"))
        return 0;
    int64_t version = db_query_number(db, "SELECT version FROM head");
    if (schema_is_newer(version))
        db_fail(db,
                "it was written by a newer sendonce (format %" PRId64 "; this one reads up to "
                "%" PRId64 "), and was left untouched. Run the newer release",
                version, get_latest_version());
    if (version < 1)
        db_fail(db, "its head row is missing or damaged. Restore a backup");
    return version;
}

bool schema_is_current(int64_t version)
{
    return version == get_latest_version();
}

bool schema_is_newer(int64_t version)
{
    return version > get_latest_version();
}

/* On SQLite, the data directory's lock excludes other relays. A running relay rewrites `head`
 * within its lease, so a `wall` far in the future also shows that none is running. */
static void check_no_live_relay(struct db *db)
{
    struct db_rows rows = db_query(db, "SELECT name FROM relays, head"
                                       " WHERE lease > clock + abs(" SERVER_TIME " - wall)");
    if (db_next(&rows))
        db_fail(db,
                "its format cannot be upgraded while the relay %s, of an older release, holds a "
                "lease. Stop every relay; after a crash, wait for `lease` to expire",
                db_get_text(&rows, 0));
    db_finish(&rows);
}

void schema_migrate(struct db *db)
{
    int64_t version = schema_get_version(db);
    if (db->shared && version && !schema_is_current(version))
        check_no_live_relay(db);
    size_t first = 0;
    while (first < COUNT_OF(migrations) && migrations[first].version <= version)
        first++;
    for (size_t i = first; i < COUNT_OF(migrations) && !db->failed; i++) {
        if (migrations[i].postgresql_only && !db->shared)
            continue;
        if (version)
            progress_show_now("Upgrading the ledger", (int64_t)(i - first),
                              (int64_t)(COUNT_OF(migrations) - first));
        db->driver->script(db, (const char *)migrations[i].script);
    }

    if (version == 0) {
        struct digest secret;
        random_fill(secret.bytes, DIGEST_SIZE);
        db_write(db, "INSERT INTO head (version, secret) VALUES (?1, ?2)",
                 DB_NUMBER(get_latest_version()), DB_BLOB(secret.bytes, DIGEST_SIZE));
    } else if (!schema_is_current(version)) {
        db_write(db, "UPDATE head SET version = ?1", DB_NUMBER(get_latest_version()));
    }
}
