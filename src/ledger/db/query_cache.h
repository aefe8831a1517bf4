/* Runs a step's many small queries in few PostgreSQL round trips, without changing the step.
 *
 * A query that is not in the cache is queued and finds no rows. The queued queries then share one
 * round trip, and the step runs again. So the step must be repeatable, and may write only what the
 * rows that it did find justify. */
#pragma once

#include "db.h"

struct query_cache {
    void *entries; /* A tsearch() tree. */
    bool is_active;
    int64_t pass;  /* Incremented at each run of a step. */
    bool has_miss; /* Some query of the current pass had no result yet. */
};

/* Queues the queries of one run of `step`, without waiting for them. */
void query_cache_prefetch(struct db *db, void (*step)(void *argument), void *argument);
/* Runs `step` until all of its queries had their results. On SQLite that is once. Returns true
 * if it added results to the cache. */
bool query_cache_run(struct db *db, void (*step)(void *argument), void *argument);
/* Returns true if the step will run again. It should then issue every query that it may need. */
bool query_cache_is_incomplete(const struct db *db);
/* query_cache_evict(db, sql, values…). Call it in a step that has changed that query's rows. */
#define query_cache_evict(db, ...) query_cache_evict_values(db, DB_ARGUMENTS(__VA_ARGS__))
void query_cache_evict_values(struct db *db, const char *sql, const struct db_value *values);
/* Call it after a write that may change cached rows. A query outside a step also does this. */
void query_cache_clear(struct db *db);

/* db_query() within a step. */
struct db_rows query_cache_get_rows(struct db *db, const char *sql, const struct db_value *values);
