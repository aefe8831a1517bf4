/* The HTTP server's thread, listening socket and certificate. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include <event2/event.h>
#include <event2/listener.h>

#include <sendonce/base/log.h>
#include <sendonce/base/memory.h>
#include <sendonce/net/loop.h>
#include <sendonce/net/socket_address.h>
#include <sendonce/net/tls.h>

#include "connection.h"

static constexpr int IDLE_TIMEOUT_SECONDS = 30;
static constexpr int BACKLOG = 1024;

struct http_reload_request {
    struct task task;
    struct http_server *server;
    struct config *config;
};

/* The listener's error callback is given only evhttp's own argument. */
static _Thread_local struct http_server *running_server;

static bool load_certificate(const struct listener_config *listener, SSL_CTX **tls,
                             struct error *error)
{
    *tls = nullptr;
    if (!listener->address || !listener->cert)
        return true;
    *tls = tls_create_server_context(listener->cert, listener->key, error);
    return *tls != nullptr;
}

bool http_server_check(const struct listener_config *listener, struct error *error)
{
    SSL_CTX *tls;
    bool loaded = load_certificate(listener, &tls, error);
    SSL_CTX_free(tls);
    return loaded;
}

/* Without free descriptors the listener stays readable, so it is disabled for a second. */
static void on_accept_failed(struct evconnlistener *listener, void *)
{
    log_warning("cannot accept an HTTP connection: %s", strerror(errno));
    evconnlistener_disable(listener);
    evtimer_add(running_server->accept_retry_timer, &(struct timeval){.tv_sec = 1});
}

static void on_accept_retry(evutil_socket_t, short, void *server)
{
    http_connection_update_listener(server);
}

char *http_server_format_error(const struct http_server *server, const char *path, int status,
                               const char *message)
{
    return server->options.format_error ? server->options.format_error(path, status, message)
                                        : string_format("{\"error\":\"%s\"}\n", message);
}

static void stop_listening(struct http_server *server)
{
    if (server->bound)
        evhttp_del_accept_socket(server->http, server->bound);
    server->bound = nullptr;
}

static void close_sockets(struct http_server *server)
{
    stop_listening(server);
    while (!TAILQ_EMPTY(&server->connections))
        http_connection_close(TAILQ_FIRST(&server->connections));
}

static bool listen_on(struct http_server *server, const struct listener_config *settings,
                      struct error *error)
{
    const struct sockaddr_storage *address = &settings->socket_address;
    int size =
        address->ss_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    if (server->bound && memcmp(&server->address, address, (size_t)size) == 0)
        return true;
    struct evconnlistener *listener =
        evconnlistener_new_bind(server->base, nullptr, nullptr,
                                LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
                                BACKLOG, (const struct sockaddr *)address, size);
    if (!listener)
        return error_set(
            error,
            "cannot listen for HTTP on %s: %s; choose another address (--http sets the console's)",
            settings->address, strerror(errno));
    /* Accepted sockets inherit it. */
    setsockopt(evconnlistener_get_fd(listener), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    evconnlistener_set_error_cb(listener, on_accept_failed);
    stop_listening(server);
    server->bound = evhttp_bind_listener(server->http, listener);
    server->address = *address;
    if (!server->workers)
        server->workers = thread_pool_start("http-worker", server->options.workers);
    server->loop.file_pool = server->workers;
    return true;
}

/* Uses `name` as the host, unless it is nullptr. */
static char *format_bound_url(const struct http_server *server, const char *name)
{
    char *address = socket_format_address(evhttp_bound_socket_get_fd(server->bound), name);
    char *url = string_format("%s://%s", server->tls ? "https" : "http", address);
    free(address);
    return url;
}

static bool is_wildcard(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET)
        return ((const struct sockaddr_in *)address)->sin_addr.s_addr == INADDR_ANY;
    return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* Prefers a host name, since a certificate is issued for one and a wildcard address is not
 * routable. */
static void announce_url(const struct http_server *server, const struct listener_config *listener)
{
    bool wildcard = is_wildcard(&server->address);
    const char *name = wildcard ? "localhost" : nullptr;
    if (listener->hosts.count && (wildcard || server->tls))
        name = listener->hosts.items[0];
    char *url = server->bound ? format_bound_url(server, name) : nullptr;
    server->options.announce(url);
    free(url);
}

/* Changes nothing if it fails. */
static bool apply_config(struct http_server *server, struct config *config, struct error *error)
{
    const struct listener_config *listener = server->options.listener(config);
    SSL_CTX *tls;
    if (!load_certificate(listener, &tls, error))
        return false;
    if (!listener->address) {
        close_sockets(server);
    } else if (!listen_on(server, listener, error)) {
        SSL_CTX_free(tls);
        return false;
    }
    SSL_CTX_free(server->tls);
    server->tls = tls;

    pthread_mutex_lock(&server->mutex);
    free(server->url);
    server->url = server->bound ? format_bound_url(server, nullptr) : nullptr;
    pthread_mutex_unlock(&server->mutex);
    if (server->options.announce)
        announce_url(server, listener);
    return true;
}

bool http_server_get_url(struct http_server *server, struct buffer *url)
{
    pthread_mutex_lock(&server->mutex);
    bool listening = server->url != nullptr;
    if (listening)
        buffer_append_string(url, server->url);
    pthread_mutex_unlock(&server->mutex);
    return listening;
}

static void apply_reload(struct task *task)
{
    struct http_reload_request *reload = CONTAINER_OF(task, struct http_reload_request, task);
    struct http_server *server = reload->server;
    struct error error;
    if (!apply_config(server, reload->config, &error))
        log_warning("HTTP listener reload failed; keeping the previous listener: %s", error.text);
    config_release(&server->config);
    server->config = reload->config;
    free(reload);
}

void http_server_reload(struct http_server *server, struct config *config)
{
    struct http_reload_request *reload = NEW(struct http_reload_request);
    *reload = (struct http_reload_request){{.run = apply_reload}, server, config_retain(config)};
    task_queue_post(server->task_queue, &reload->task);
}

static void *run_server(void *argument)
{
    struct http_server *server = argument;
    running_server = server;
    while (!server->stopping || server->exchange_count > 0)
        event_base_loop(server->base, EVLOOP_ONCE);
    /* Writes the last deferred responses. */
    event_base_loop(server->base, EVLOOP_NONBLOCK);
    close_sockets(server);
    return nullptr;
}

static void begin_stopping(struct task *task)
{
    struct http_server *server = CONTAINER_OF(task, struct http_server, stop);
    server->stopping = true;
    stop_listening(server);
    for (struct http_connection *connection = TAILQ_FIRST(&server->connections), *next; connection;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        if (!connection->is_deferred)
            http_connection_close(connection);
    }
}

static struct http_server *server_new(const struct http_server_options *options)
{
    struct http_server *server = NEW(struct http_server);
    server->options = *options;
    server->stop.run = begin_stopping;
    TAILQ_INIT(&server->connections);
    pthread_mutex_init(&server->mutex, nullptr);
    struct event_config *settings = event_config_new();
    /* The changelist merges evhttp's repeated enabling and disabling of a socket. */
    event_config_set_flag(settings, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST);
    server->base = event_base_new_with_config(settings);
    event_config_free(settings);
    if (!server->base)
        abort();
    server->task_queue = task_queue_new();
    server->task_event = task_queue_watch(server->task_queue, server->base);
    server->loop = (struct loop){.base = server->base, .task_queue = server->task_queue};
    server->accept_retry_timer = evtimer_new(server->base, on_accept_retry, server);

    server->http = evhttp_new(server->base);
    evhttp_set_max_headers_size(server->http, HTTP_HEADER_LIMIT);
    evhttp_set_max_body_size(server->http, (ev_ssize_t)options->body_limit);
    /* Lets a client that is still sending an oversized body read the 413. */
    evhttp_set_flags(server->http, EVHTTP_SERVER_LINGERING_CLOSE);
    evhttp_set_timeout(server->http, IDLE_TIMEOUT_SECONDS);
    evhttp_set_bevcb(server->http, http_connection_accept, server);
    evhttp_set_gencb(server->http, exchange_begin, server);
    return server;
}

static void server_free(struct http_server *server)
{
    thread_pool_stop(&server->workers);
    evhttp_free(server->http);
    event_free(server->accept_retry_timer);
    event_free(server->task_event);
    task_queue_free(&server->task_queue);
    event_base_free(server->base);
    SSL_CTX_free(server->tls);
    config_release(&server->config);
    pthread_mutex_destroy(&server->mutex);
    free(server->url);
    free(server);
}

struct http_server *http_server_start(const struct http_server_options *options,
                                      struct config *config, struct error *error)
{
    struct http_server *server = server_new(options);
    server->config = config_retain(config);
    if (apply_config(server, config, error)) {
        int error_number = pthread_create(&server->thread, nullptr, run_server, server);
        if (!error_number)
            return server;
        error_set(error, "cannot start the HTTP thread: %s", strerror(error_number));
    }
    server_free(server);
    return nullptr;
}

void http_server_stop(struct http_server **server)
{
    if (!*server)
        return;
    task_queue_post((*server)->task_queue, &(*server)->stop);
    pthread_join((*server)->thread, nullptr);
    server_free(*server);
    *server = nullptr;
}
