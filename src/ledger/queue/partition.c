/* Lists the partitions of the queue that have unclaimed mail. */
#include "partition.h"

#include <stdlib.h>

/* The first unclaimed row at or after `position`, which is (upstream, client, resend, lane). */
#define SEEK_QUERY(position)                                                                       \
    "SELECT upstream, client, resend, lane, due FROM queue"                                        \
    " WHERE " IS_UNCLAIMED " AND (upstream, client, resend, lane) >= (" position ")"               \
    " ORDER BY upstream, client, resend, lane, due LIMIT 1"

static struct queue_partition read_partition(struct db_rows *rows)
{
    return (struct queue_partition){
        .upstream = string_copy(db_get_text(rows, 0)),
        .client = string_copy(db_get_text(rows, 1)),
        .resend = db_get_integer(rows, 2),
        .is_retry_lane = db_get_integer(rows, 3) <= RETRY_LANE,
        .due = db_get_integer(rows, 4),
    };
}

struct db_rows partitions_query(struct db *db)
{
    /* clang-format off */
    static const char sql[] =
        "WITH RECURSIVE found AS ((" SEEK_QUERY("'', '', 0, 0") ")"
        " UNION ALL SELECT next.* FROM found, LATERAL ("
        SEEK_QUERY("found.upstream, found.client, found.resend + CAST(found.lane > 0 AS INTEGER),"
                   " CAST(found.lane <= 0 AS INTEGER)")
        ") AS next) SELECT * FROM found";
    /* clang-format on */
    return db_query_async(db, sql);
}

struct queue_partitions partitions_read(struct db_rows rows)
{
    struct queue_partitions partitions = {};
    while (db_next(&rows))
        array_push(&partitions, read_partition(&rows));
    return partitions;
}

struct queue_partitions partitions_find(struct db *db)
{
    if (db->shared)
        return partitions_read(partitions_query(db));
    struct queue_partitions partitions = {};
    int64_t lane = RETRY_LANE;
    for (struct queue_partition last = {.upstream = "", .client = ""};;) {
        struct db_rows rows =
            db_query(db, SEEK_QUERY("?1, ?2, ?3, ?4"), DB_TEXT(last.upstream), DB_TEXT(last.client),
                     DB_NUMBER(last.resend), DB_NUMBER(lane));
        if (!db_next(&rows))
            return partitions;
        last = read_partition(&rows);
        db_finish(&rows);
        array_push(&partitions, last);
        lane = last.is_retry_lane ? RETRY_LANE + 1 : RETRY_LANE;
        last.resend += !last.is_retry_lane;
    }
}

bool partitions_are_drained(const struct queue_partitions *partitions, int64_t now)
{
    for (size_t i = 0; i < partitions->count; i++)
        if (partitions->items[i].due <= now && !partitions->items[i].is_drained)
            return false;
    return true;
}

void partitions_destroy(struct queue_partitions *partitions)
{
    for (size_t i = 0; i < partitions->count; i++) {
        free(partitions->items[i].upstream);
        free(partitions->items[i].client);
        for (int range = 0; range < LANE_RANGE_COUNT; range++)
            db_finish(&partitions->items[i].prefetched_rows[range]);
    }
    array_destroy(partitions);
}
