/* The claims that wait in the ledger: what each accepts, its jobs, and its completion. */
#include <string.h>
#include <sys/param.h>

#include <sendonce/base/memory.h>

#include "../ledger_state.h"
#include "outcome.h"

const struct request_kind claim_kind = {};

struct claim *claim_from_task(struct task *task)
{
    return CONTAINER_OF(task, struct claim, request.done);
}

static bool list_contains(const char *const *names, const char *name)
{
    for (; names && *names; names++)
        if (strcmp(*names, name) == 0)
            return true;
    return false;
}

bool claim_can_serve(struct ledger *ledger, const struct claim *claim,
                     const struct queue_partition *partition)
{
    bool own =
        strcmp(claim->upstream, partition->upstream) == 0 ||
        (!partition->resend && list_contains(claim->failover_sources, partition->upstream)) ||
        (claim->known_upstreams && !list_contains(claim->known_upstreams, partition->upstream));
    return own &&
           !ledger_has_condition(ledger, SCOPE_UPSTREAM, partition->upstream, CONDITION_PAUSED) &&
           !ledger_has_condition(ledger, SCOPE_CLIENT, partition->client, CONDITION_PAUSED);
}

size_t claim_get_capacity(struct ledger *ledger, const struct claim *claim)
{
    size_t requested_count = claim->requested_count;
    bool is_active = !claim->cancelled && !ledger_has_condition(ledger, SCOPE_UPSTREAM,
                                                                claim->upstream, CONDITION_PAUSED);
    return is_active ? requested_count - MIN(claim->job_count, requested_count) : 0;
}

void claim_add_job(struct batch *batch, struct claim *claim, struct job *job)
{
    job->operation->claimed = true;
    job->relay = batch->relay;
    *(claim->job_count++ ? &claim->last_job->next : &claim->jobs) = job;
    claim->last_job = job;
}

bool claims_are_enabled(const struct ledger *ledger)
{
    return ledger->claims.waiting.first && !ledger->writer.failing &&
           !isolation_blocks_claims(ledger);
}

void claims_finish(struct ledger *ledger, bool committed)
{
    struct request_list waiting = {};
    for (struct ledger_request *request; (request = request_list_pop(&ledger->claims.waiting));) {
        struct claim *claim = claim_from_task(&request->done);
        while (!committed && claim->jobs) {
            struct job *job = claim->jobs;
            claim->jobs = job->next;
            job_free(&job);
        }
        claim->job_count = 0;
        request->committed = committed;
        if (claim->jobs || claim->cancelled)
            ledger_reply(ledger, request);
        else
            request_list_append(&waiting, request);
    }
    ledger->claims.waiting = waiting;
}

void ledger_claim(struct ledger *ledger, struct claim *claim)
{
    claim->jobs = nullptr;
    claim->job_count = 0;
    claim->cancelled = false;
    ledger_post(ledger, &claim->request, &claim_kind);
}

void ledger_cancel_claim(struct ledger *ledger, struct claim *claim)
{
    claim->cancelled = true;
    ledger_wake_writer(ledger);
}
