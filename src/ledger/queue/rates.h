/* The rate limiters of upstreams and clients, which all relays share through the `rates` table. */
#pragma once

#include <sendonce/ledger/condition.h>
#include <sendonce/policy/rate_limit.h>

#include "partition.h"

/* Returns the batch's time in a limiter's unit. */
int64_t rates_get_time_us(const struct batch *batch);
/* The result has a zero count if `client` has no rate. */
struct rate rates_find_for_client(const struct claim *claim, const char *client);
struct rate_limiter rates_load_for_client(struct batch *batch, const struct claim *claim,
                                          const char *client);
struct rate_limiter rates_load_for_upstream(struct batch *batch, const struct claim *claim);
/* Stores `limiter` after charging it for `messages`. */
void rates_consume(struct batch *batch, enum scope scope, const char *name,
                   struct rate_limiter limiter, size_t messages);

void rates_set_throttled(struct batch *batch, const char *client, bool active);
/* Ends the `throttled` condition of at most one client. */
void rates_end_idle_throttle(struct batch *batch, const struct claim *claim,
                             const struct queue_partitions *partitions);
