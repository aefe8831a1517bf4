/* One transaction of the writer thread. */
#pragma once

#include <sendonce/base/array.h>
#include <sendonce/ledger/operation.h>
#include <sendonce/ledger/reader.h>
#include <sendonce/ledger/statistics.h>

#include "audit/pending_events.h"
#include "db/driver.h"

#define RELAY_ACTOR "relay"

struct client_activity {
    char *client;
    struct counters counters;
    int64_t state_changes[STATUS_COUNT][REASON_COUNT];
};

/* A queue row: its operation, and the relay that has claimed it or 0. */
struct queue_suspect {
    int64_t operation;
    int64_t relay;
};

struct batch {
    struct ledger *ledger;
    struct ledger_reader *reader;
    int64_t started_ms; /* On clock_monotonic_ms(). */
    struct ledger_metadata metadata_before;
    int64_t relay;    /* This relay's number, if the batch commits. */
    bool heartbeat;   /* The batch renews this relay's lease. */
    bool skips_lease; /* It neither renews that lease nor recovers other relays' work. */
    /* In a concurrent batch: the metadata, with `operation` just below its reserved numbers. */
    struct ledger_metadata metadata_at_begin;
    bool failed_at_begin;         /* It failed before any request was applied. */
    struct queue_suspect suspect; /* See quarantine_set_suspect(). */

    /* Written once, at the end of the batch. */
    ARRAY(struct client_activity) activities;
    struct buffer pending_unlinks; /* NUL-terminated body file names. */
    struct buffer log;
    struct pending_events pending_events;

    /* The audit event being written. */
    const char *event;
    const char *actor;
    const struct operation *operation;
    struct buffer detail;
};

void batch_begin(struct batch *batch);
/* batch_begin() in steps, for a caller that begins the transaction and reads the metadata and the
 * lease between these two. */
void batch_reset(struct batch *batch);
void batch_load_state(struct batch *batch);
/* Returns true if the batch committed. */
[[nodiscard]] bool batch_end(struct batch *batch, struct error *error);
/* Runs `step`, which may be nullptr, between batch_begin() and batch_end(). */
[[nodiscard]] bool batch_run(struct batch *batch, void (*step)(struct batch *batch, void *argument),
                             void *argument, struct error *error);

/* Returns the writing connection, whose metadata has the batch's time. */
struct ledger_reader *batch_get_reader(struct batch *batch);
struct db *batch_get_db(struct batch *batch);
/* Returns the batch's time on the ledger's clock. */
int64_t batch_get_time(const struct batch *batch);

/* Adds `change` to the number of `client`'s operations in `state`. */
void batch_adjust_count(struct batch *batch, const char *client, struct state state,
                        int64_t change);
void batch_increment_counter(struct batch *batch, const char *client, enum counter kind);
/* Removes a body file after the batch has committed. */
void batch_remove_file(struct batch *batch, const char *file);
