/* Applies the `retention` settings, periodically and on request. */
#include <sendonce/maintenance/retention.h>

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/log.h>
#include <sendonce/base/memory.h>
#include <sendonce/ledger/task_lease.h>
#include <sendonce/service/thread_group.h>

static constexpr int64_t PASS_INTERVAL_MS = MINUTE;
static constexpr int64_t LEASE_DURATION_MS = 2 * PASS_INTERVAL_MS;
/* A pass sleeps this many times as long as each step took, so that mail can use the writer. */
static constexpr int64_t DELAY_FACTOR = 3;
static constexpr int64_t MAX_DELAY_US = 200000;

struct retention_pass {
    struct prune_request pruning;
    struct ledger *ledger;
    struct service_thread *thread; /* nullptr unless the service runs the pass. */
    const struct retention_request *request;
    int64_t step_started_us;
    int64_t renew_at_ms;
};

static int64_t max_duration(int64_t left, int64_t right)
{
    return left > right ? left : right;
}

static int64_t get_max_window(const struct policy *policy)
{
    return max_duration(policy->window, policy->lookalike_window);
}

/* Acquires or renews the lease, so that only one relay prunes at a time and the delays work. */
static bool renew_lease(struct retention_pass *pass)
{
    if (clock_monotonic_ms() < pass->renew_at_ms)
        return true;
    pass->renew_at_ms = clock_monotonic_ms() + LEASE_DURATION_MS / 4;
    return ledger_acquire_task_lease(pass->ledger, "prune", LEASE_DURATION_MS);
}

static bool throttle_pass(struct prune_request *pruning, int64_t done, int64_t total)
{
    struct retention_pass *pass = CONTAINER_OF(pruning, struct retention_pass, pruning);
    int64_t delay = DELAY_FACTOR * (clock_monotonic_us() - pass->step_started_us);
    if (ledger_get_options(pass->ledger)->serving)
        usleep((useconds_t)(delay < MAX_DELAY_US ? delay : MAX_DELAY_US));
    pass->step_started_us = clock_monotonic_us();
    return pass->thread ? !service_thread_is_interrupted(pass->thread) && renew_lease(pass)
                        : pass->request->progress(pass->request->context, done, total);
}

static bool run_pass(struct retention_pass *pass, const struct config *config, const char *actor,
                     struct error *error)
{
    int64_t records =
        max_duration(config->retention.records, get_max_window(&config->local.policy));
    AUTO_FREE struct client_retention *clients =
        memory_allocate(config->client_count + 1, sizeof *clients);
    size_t client_count = 0;
    for (size_t i = 0; i < config->client_count; i++) {
        const struct client_config *client = &config->clients[i];
        records = max_duration(records, get_max_window(&client->policy));
        if (client->has_body_retention)
            clients[client_count++] =
                (struct client_retention){client->name, client->body_retention_ms};
    }
    pass->pruning = (struct prune_request){.body_retention_ms = config->retention.bodies,
                                           .clients = clients,
                                           .client_count = client_count,
                                           .record_retention_ms = records,
                                           .actor = actor,
                                           .progress = throttle_pass};
    pass->step_started_us = clock_monotonic_us();
    return ledger_prune(pass->ledger, &pass->pruning, error);
}

bool retention_run_pass(struct ledger *ledger, const struct config *config,
                        const struct retention_request *request, struct prune_counts *pruned,
                        struct error *error)
{
    struct retention_pass pass = {.ledger = ledger, .request = request};
    bool succeeded = run_pass(&pass, config, request->actor, error);
    *pruned = pass.pruning.pruned;
    return succeeded;
}

struct retention_state {
    struct ledger *ledger;
    struct thread_group *thread_group;
    bool has_swept_orphans;
};

static bool is_interrupted(void *thread)
{
    return service_thread_is_interrupted(thread);
}

static bool remove_orphan_files(struct service_thread *thread, struct error *error)
{
    struct retention_state *retention = thread->context;
    if (retention->has_swept_orphans)
        return true;
    struct orphan_sweep sweep = {.should_stop = is_interrupted, .context = thread};
    struct ledger_reader *reader = reader_open(ledger_get_options(retention->ledger), error);
    bool succeeded = reader && body_files_sweep(retention->ledger, reader, &sweep, error);
    reader_close(&reader);
    retention->has_swept_orphans = sweep.is_complete;
    if (sweep.removed_count)
        log_info("removed stray body files that an earlier run left: %" PRId64,
                 sweep.removed_count);
    return succeeded;
}

static void run_service_thread(struct service_thread *thread)
{
    struct retention_state *retention = thread->context;
    struct error error;
    remove_orphan_files(thread, &error);
    while (service_thread_sleep(thread, PASS_INTERVAL_MS)) {
        struct retention_pass pass = {.ledger = retention->ledger, .thread = thread};
        if (!remove_orphan_files(thread, &error) ||
            (renew_lease(&pass) && !run_pass(&pass, thread->config, "relay", &error)))
            log_warning("old mail was not pruned, which will be tried again: %s", error.text);
    }
}

static void start_threads(struct thread_group *thread_group, const struct config *)
{
    thread_group_ensure(thread_group, "retention", run_service_thread);
}

static void *start_service(struct ledger *ledger, struct config *config, struct error *)
{
    struct retention_state *retention = NEW(struct retention_state);
    retention->ledger = ledger;
    retention->thread_group = thread_group_start(retention, config, start_threads);
    return retention;
}

static void reload_service(void *state, struct config *config)
{
    thread_group_reload(((struct retention_state *)state)->thread_group, config);
}

static void stop_service(void *state)
{
    struct retention_state *retention = state;
    thread_group_stop(retention->thread_group);
    free(retention);
}

const struct service retention_service = {
    .start = start_service, .reload = reload_service, .stop = stop_service};
