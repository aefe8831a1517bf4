/* Alternatives to ledger_call(), which also block their caller. */
#include "direct_call.h"

#include <semaphore.h>

#include <sendonce/base/memory.h>

#include "ledger_state.h"

struct direct_call {
    struct ledger_request request;
    void (*apply)(struct batch *batch, void *argument);
    void (*finish)(struct ledger *ledger, void *argument);
    void *argument;
    struct error *error;
    sem_t finished;
};

static void apply_call(struct batch *batch, struct ledger_request *request)
{
    struct direct_call *call = CONTAINER_OF(request, struct direct_call, request);
    if (call->apply)
        call->apply(batch, call->argument);
}

static void finish_call(struct ledger *ledger, struct ledger_request *request)
{
    struct direct_call *call = CONTAINER_OF(request, struct direct_call, request);
    if (!request->committed)
        error_set(call->error, "cannot write to the ledger: %s",
                  batch_get_db(&ledger->batch)->error.text);
    else if (call->finish)
        call->finish(ledger, call->argument);
    sem_post(&call->finished);
}

bool ledger_call_repeatable(struct ledger *ledger,
                            void (*apply)(struct batch *batch, void *argument),
                            void (*finish)(struct ledger *ledger, void *argument), void *argument,
                            struct error *error)
{
    static const struct request_kind kind = {
        .apply = apply_call, .finish = finish_call, .is_concurrent = true};
    struct direct_call call = {
        .apply = apply, .finish = finish, .argument = argument, .error = error};
    sem_init(&call.finished, 0, 0);
    ledger_post(ledger, &call.request, &kind);
    while (sem_wait(&call.finished) != 0)
        continue;
    sem_destroy(&call.finished);
    return call.request.committed;
}

void ledger_call_between_batches(struct ledger *ledger,
                                 void (*step)(struct ledger *ledger, void *argument),
                                 void *argument)
{
    (void)ledger_call_repeatable(ledger, nullptr, step, argument, &(struct error){});
}
