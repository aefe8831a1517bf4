/* The rate limiters of upstreams and clients, which all relays share through the `rates` table. */
#include "rates.h"

#include <stdlib.h>
#include <string.h>

#include "../ledger_state.h"

int64_t rates_get_time_us(const struct batch *batch)
{
    return batch_get_time(batch) * 1000;
}

/* Debt from an earlier, slower rate is dropped if it exceeds two periods, plus the time for
 * `extra_count` units, which one claim may have consumed. It is measured from the last commit's
 * time if that is later: other relays consume the rate while a concurrent batch is stalled. */
static int64_t load_rate_state(struct batch *batch, enum scope scope, const char *name,
                               struct rate rate, size_t extra_count)
{
    if (!rate.count)
        return 0;
    int64_t max_debt_ms = 2 * rate.period + (int64_t)extra_count * rate.period / rate.count + 1000;
    return db_query_number(batch_get_db(batch),
                           "SELECT spent FROM rates WHERE scope = ?1 AND name = ?2"
                           " AND (spent <= (?3 + ?4) * 1000"
                           " OR spent <= ((SELECT max(clock) FROM head) + ?4) * 1000)",
                           DB_TEXT(scope_to_string(scope)), DB_TEXT(name),
                           DB_NUMBER(batch_get_time(batch)), DB_NUMBER(max_debt_ms));
}

void rates_consume(struct batch *batch, enum scope scope, const char *name,
                   struct rate_limiter limiter, size_t messages)
{
    if (!limiter.interval_us || !messages)
        return;
    rate_limiter_consume(&limiter, rates_get_time_us(batch), (int64_t)messages);
    db_write(batch_get_db(batch),
             "INSERT INTO rates VALUES (?1, ?2, ?3)"
             " ON CONFLICT (scope, name) DO UPDATE SET spent = ?3",
             DB_TEXT(scope_to_string(scope)), DB_TEXT(name),
             DB_NUMBER(limiter.theoretical_arrival_us));
}

struct rate rates_find_for_client(const struct claim *claim, const char *client)
{
    const struct client_rate *entry = claim->client_rates;
    while (entry && entry->client && strcmp(entry->client, client) != 0)
        entry++;
    return entry && entry->client ? entry->rate : (struct rate){};
}

struct rate_limiter rates_load_for_client(struct batch *batch, const struct claim *claim,
                                          const char *client)
{
    struct rate rate = rates_find_for_client(claim, client);
    return rate_limiter_for_client(rate, load_rate_state(batch, SCOPE_CLIENT, client, rate, 0));
}

void rates_set_throttled(struct batch *batch, const char *client, bool active)
{
    condition_apply(batch, &(struct condition){
                               .scope = SCOPE_CLIENT,
                               .name = client,
                               .kind = CONDITION_THROTTLED,
                               .active = active,
                               .reason = active ? "it sends faster than its rate" : nullptr,
                           });
}

/* A client is over its rate until its backlog has gone and it has a full allowance again. */
void rates_end_idle_throttle(struct batch *batch, const struct claim *claim,
                             const struct queue_partitions *partitions)
{
    for (const struct condition_entry *entry = batch->ledger->conditions.stored; entry;
         entry = entry->next) {
        const char *client = entry->condition.name;
        bool busy = entry->condition.kind != CONDITION_THROTTLED;
        for (size_t i = 0; i < partitions->count && !busy; i++)
            busy = partitions->items[i].due <= batch_get_time(batch) &&
                   strcmp(partitions->items[i].client, client) == 0;
        if (!busy && rates_load_for_client(batch, claim, client).theoretical_arrival_us <=
                         rates_get_time_us(batch)) {
            char *name = string_copy(client);
            rates_set_throttled(batch, name, false);
            free(name);
            return;
        }
    }
}

struct rate_limiter rates_load_for_upstream(struct batch *batch, const struct claim *claim)
{
    return rate_limiter_for_upstream(
        claim->rate, load_rate_state(batch, SCOPE_UPSTREAM, claim->upstream, claim->rate,
                                     claim->rate_recipient_limit *
                                         (size_t)rate_limiter_for_upstream(claim->rate, 0).burst));
}
