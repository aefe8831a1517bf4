/* This relay's row and lease in the ledger, and recovery of stopped relays' work. */
#pragma once

#include "batch.h"

struct lease_state {
    _Atomic int64_t relay;      /* This relay's number, or 0 if it is not serving. */
    _Atomic int64_t expires_ms; /* On clock_monotonic_ms(). */

    /* Accessed only by the writer thread. */
    char *name;
    int64_t started; /* When this process first requested a number; identifies its rows. */
    bool has_run;    /* This process has committed a batch. */
    int64_t last_heartbeat;
    int64_t recovery_grace_until;  /* No other relay's work is recovered before this. */
    struct db_rows own_lease;      /* From relay_query_leases(). */
    struct db_rows earliest_lease; /* Of the other relays, in a concurrent heartbeat. */
};

/* On a shared database, call it before relay_begin_batch(). It does not wait for the server. */
void relay_query_leases(struct batch *batch);
void relay_begin_batch(struct batch *batch);
void relay_end_batch(struct batch *batch);
void relay_on_commit(struct batch *batch);
/* Releases this relay's claims and deletes its row. */
void relay_leave(struct batch *batch);
/* Drops this relay's number, so that its work is recovered from the ledger's committed state. */
void relay_abandon(struct ledger *ledger);
/* Returns the longest time that the writer may sleep, in milliseconds. */
int64_t relay_get_tick_ms(const struct ledger *ledger);
