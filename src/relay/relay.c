/* The relay daemon: startup, signal handling, configuration reload and shutdown. */
#include <sendonce/relay/relay.h>

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include <sendonce/admin/admin.h>
#include <sendonce/admin/ledger_options.h>
#include <sendonce/base/clock.h>
#include <sendonce/base/log.h>
#include <sendonce/base/memory.h>
#include <sendonce/delivery/delivery.h>
#include <sendonce/net/local_socket.h>
#include <sendonce/smtpd/smtpd.h>

#include "services.h"

static constexpr int LOCK_POLL_INTERVAL_US = 20000;

struct relay {
    struct config_flags flags;
    struct config *config;
    struct config *first_config; /* The ledger borrows it. */
    struct loop *loop;
    struct ledger *ledger;
    struct services *services;
    struct smtpd *smtpd;
    struct delivery *delivery;

    /* Reading files and certificates blocks, so a worker does it. */
    struct work_item reload;
    struct config *reloaded;
    struct error reload_error;
    bool reloading;
    bool reload_again;

    bool stopping;
    struct task smtpd_stopped;
    struct task delivery_stopped;
};

/* Sends `state` to systemd, as sd_notify(3) describes. */
static void notify_systemd(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || !*path || strlen(path) >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, strlen(path));
    if (*path == '@')
        address.sun_path[0] = '\0';
    int descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0)
        return;
    sendto(descriptor, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
    close(descriptor);
}

static void begin_reload(struct relay *relay);

static void read_config(struct work_item *work_item)
{
    struct relay *relay = CONTAINER_OF(work_item, struct relay, reload);
    relay->reloaded = relay_load_checked_config(&relay->flags, &relay->reload_error);
}

static bool apply_config(struct relay *relay, struct config *config, struct error *error)
{
    if (strcmp(config->data_dir, relay->config->data_dir) != 0 ||
        !span_equal(span_from_string(config->ledger), span_from_string(relay->config->ledger)))
        return error_set(error, "a change of `data_dir` or `ledger` needs a restart");
    if (!smtpd_reload(relay->smtpd, config, error))
        return false;
    delivery_reload(relay->delivery, config);
    services_reload(relay->services, config);
    ledger_set_min_free_space(relay->ledger, config->limits.free_space);
    config_release(&relay->config);
    relay->config = config_retain(config);
    return true;
}

static void finish_reload(struct task *task)
{
    struct relay *relay = CONTAINER_OF(task, struct relay, reload.done);
    relay->reloading = false;
    if (!relay->stopping) {
        if (relay->reloaded && apply_config(relay, relay->reloaded, &relay->reload_error)) {
            log_info("settings reloaded");
            notify_systemd("READY=1\nSTATUS=");
        } else {
            log_warning("settings not reloaded: %s", relay->reload_error.text);
            notify_systemd("READY=1\nSTATUS=The last reload failed, and the log says why.");
        }
    }
    config_release(&relay->reloaded);
    if (relay->reload_again)
        begin_reload(relay);
}

static void begin_reload(struct relay *relay)
{
    relay->reload_again = relay->reloading || !relay->ledger;
    if (relay->reload_again || relay->stopping)
        return;
    relay->reloading = true;
    notify_systemd("RELOADING=1");
    loop_offload(relay->loop, relay->loop->file_pool, &relay->reload, read_config, finish_reload);
}

static void on_smtpd_stopped(struct task *task)
{
    event_base_loopbreak(CONTAINER_OF(task, struct relay, smtpd_stopped)->loop->base);
}

/* The listeners stay open until now, since a final reply may take `final_reply_timeout`. */
static void on_delivery_stopped(struct task *task)
{
    struct relay *relay = CONTAINER_OF(task, struct relay, delivery_stopped);
    local_socket_announce_close(relay->config->data_dir);
    smtpd_stop(relay->smtpd, &relay->smtpd_stopped);
}

static void on_signal(evutil_socket_t number, short, void *argument)
{
    struct relay *relay = argument;
    if (number == SIGHUP) {
        begin_reload(relay);
    } else if (!relay->ledger) {
        relay->stopping = true;
    } else if (relay->stopping) {
        log_info("still waiting for the upstream's replies; SIGKILL would hold that mail instead");
    } else {
        log_info("stopping once the messages in flight are answered");
        notify_systemd("STOPPING=1");
        relay->stopping = true;
        delivery_stop(relay->delivery, &relay->delivery_stopped);
    }
}

/* Waits for the lock, which an offline command or a stopping relay may hold. */
static bool open_ledger(struct relay *relay, struct error *error)
{
    relay->first_config = config_retain(relay->config);
    struct ledger_options options = ledger_options_from_config(relay->first_config);
    options.serving = true;
    int64_t started_ms = clock_monotonic_ms();
    bool has_logged = false;
    while (ledger_open(&relay->ledger, &options, error) == LEDGER_IN_USE) {
        int64_t waited_ms = clock_monotonic_ms() - started_ms;
        if (waited_ms >= LOCK_TIMEOUT_MS ||
            (waited_ms >= SECOND && admin_has_relay(options.data_dir)))
            return false;
        if (waited_ms >= SECOND && !has_logged)
            log_info("waiting for another sendonce to finish with %s", options.data_dir);
        has_logged = waited_ms >= SECOND;
        usleep(LOCK_POLL_INTERVAL_US);
        event_base_loop(relay->loop->base, EVLOOP_NONBLOCK);
        if (relay->stopping)
            return error_set(error, "stopped while waiting for the lock on %s", options.data_dir);
    }
    return relay->ledger;
}

static bool start_relay(struct relay *relay, struct error *error)
{
    relay->config = relay_load_checked_config(&relay->flags, error);
    if (!relay->config || !open_ledger(relay, error))
        return false;
    relay->services = services_start(relay->ledger, relay->config, error);
    if (relay->services)
        relay->smtpd = smtpd_start(relay->loop, relay->ledger, relay->config, error);
    if (relay->smtpd)
        relay->delivery = delivery_start(relay->loop, relay->ledger, relay->config);
    return relay->delivery;
}

static void print_banner(const struct relay *relay)
{
    const struct config *config = relay->config;
    struct buffer lines = {};
    buffer_append_string(&lines, "sendonce " PACKAGE_VERSION "\n");
    for (size_t i = 0; i < config->listener_count; i++)
        buffer_format(&lines, "  SMTP      %s\n", smtpd_get_address(relay->smtpd, i));
    services_describe(relay->services, &lines);
    for (size_t i = 0; i < config->upstream_count; i++)
        buffer_format(&lines, "  Upstream  %s (%s)\n", config->upstreams[i].endpoint.url,
                      config->upstreams[i].name);
    buffer_format(&lines, "  Data      %s%s\nReady.\n", config->data_dir,
                  config->ledger ? ", with the ledger in PostgreSQL" : "");
    fputs(lines.data, stdout);
    fflush(stdout);
    buffer_destroy(&lines);
    notify_systemd("READY=1");
}

/* Fixes glibc's thresholds. By default they start so low that each large message's buffers are
 * returned to the kernel and faulted in again, and then rise to the largest block freed, after
 * which every thread's arena retains the buffers of one upload. */
static void configure_allocator(void)
{
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
}

bool relay_run(const struct config_flags *flags, struct error *error)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    signal(SIGXFSZ, SIG_IGN);
    configure_allocator();
    log_start();

    struct relay relay = {
        .flags = *flags,
        .loop = loop_new(),
        .smtpd_stopped.run = on_smtpd_stopped,
        .delivery_stopped.run = on_delivery_stopped,
    };
    relay.flags.serving = true;
    struct event *signals[COUNT_OF(numbers)];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        signals[i] = evsignal_new(relay.loop->base, numbers[i], on_signal, &relay);
        evsignal_add(signals[i], nullptr);
    }

    bool started = start_relay(&relay, error);
    if (started) {
        print_banner(&relay);
        if (relay.reload_again)
            begin_reload(&relay);
        event_base_dispatch(relay.loop->base);
    }

    /* The ledger may still hand requests back to the loop as it closes. */
    relay.stopping = true;
    services_stop(&relay.services);
    ledger_close(&relay.ledger);
    task_queue_run(relay.loop->task_queue);
    smtpd_free(&relay.smtpd);
    delivery_free(&relay.delivery);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        event_free(signals[i]);
        signal(numbers[i], SIG_IGN);
    }
    loop_free(&relay.loop);
    config_release(&relay.config);
    config_release(&relay.first_config);
    log_stop();
    return started;
}
