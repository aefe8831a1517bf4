/* Sends a bounded number of messages to a relay on loopback, counts them at a sink, and prints the
 * time as JSON. Arguments are NAME=VALUE: see the table in main(). */
#include "load.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>
#include <sendonce/net/tls.h>

void load_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(1);
}

int load_create_socket(int64_t port, struct sockaddr_storage *address)
{
    *(struct sockaddr_in *)address = (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return descriptor;
}

bool load_consume_line(struct span *remaining, struct span *line)
{
    const char *end = memchr(remaining->data, '\n', remaining->length);
    if (!end)
        return false;
    *line = (struct span){remaining->data, (size_t)(end - remaining->data) + 1};
    *remaining = (struct span){end + 1, remaining->length - line->length};
    return true;
}

static int compare_int64(const void *left, const void *right)
{
    int64_t difference = *(const int64_t *)left - *(const int64_t *)right;
    return (difference > 0) - (difference < 0);
}

void load_finish_if_done(struct load *load)
{
    if (load->acknowledged_count < load->message_count ||
        load->received_count < load->expected_count || atomic_exchange(&load->is_finished, true))
        return;
    int64_t elapsed = clock_monotonic_us() - load->start_time_us;
    qsort(load->latencies_us, (size_t)load->message_count, sizeof *load->latencies_us,
          compare_int64);
    printf("{\"microseconds\":%" PRId64 ",\"received\":%" PRId64 ",\"p50\":%" PRId64
           ",\"p99\":%" PRId64 "}\n",
           elapsed, load->received_count, load->latencies_us[load->message_count / 2],
           load->latencies_us[load->message_count * 99 / 100]);
    fflush(stdout);
    /* The relay has not read its last replies yet, so keep running until stdin is closed. */
}

static void on_timeout_or_stdin(evutil_socket_t, short events, void *context)
{
    const struct load *load = context;
    if (events & EV_READ)
        _exit(0);
    load_fail("timed out with %" PRId64 " messages acknowledged and %" PRId64 " received",
              load->acknowledged_count, load->received_count);
}

static const char *get_argument(char **arguments, const char *name)
{
    for (size_t length = strlen(name); *arguments; arguments++)
        if (strncmp(*arguments, name, length) == 0 && (*arguments)[length] == '=')
            return *arguments + length + 1;
    return nullptr;
}

static void read_template(struct load *load, const char *path)
{
    FILE *file = path ? fopen(path, "rb") : nullptr;
    if (!file)
        load_fail("template=FILE must name a readable message file");
    while (!feof(file) && !ferror(file))
        buffer_advance(&load->template,
                       fread(buffer_reserve(&load->template, BUFSIZ), 1, BUFSIZ, file));
    if (ferror(file))
        load_fail("cannot read template=%s", path);
    fclose(file);
}

int main(int, char **arguments)
{
    static struct load load;
    const struct {
        const char *name;
        int64_t *value;
    } numeric_options[] = {
        {"relay", &load.relay_port},
        {"sink", &load.sink_port},
        {"messages", &load.message_count},
        {"connections", &load.connection_count},
        {"first", &load.first_number},
        {"distinct", &load.distinct_count},
        {"expected", &load.expected_count},
        {"reconnect", &load.reconnect},
        {"rate", &load.rate},
        {"delay", &load.reply_delay_ms},
        {"recipients", &load.recipient_count},
        {"threads", &load.uses_threads},
        {"seconds", &load.timeout_seconds},
        {"http", &load.uses_http},
    };
    for (size_t i = 0; i < COUNT_OF(numeric_options); i++) {
        const char *text = get_argument(arguments, numeric_options[i].name);
        *numeric_options[i].value = text ? strtoll(text, nullptr, 10) : 0;
    }
    read_template(&load, get_argument(arguments, "template"));
    if (get_argument(arguments, "cert")) {
        struct error error;
        load.client_tls = tls_create_client_context(get_argument(arguments, "ca"), &error);
        load.server_tls = tls_create_server_context(get_argument(arguments, "cert"),
                                                    get_argument(arguments, "key"), &error);
        if (!load.client_tls || !load.server_tls)
            load_fail("%s", error.text);
        const char *groups = get_argument(arguments, "groups");
        if (groups && !SSL_CTX_set1_groups_list(load.client_tls, groups))
            load_fail("groups=%s is not a list of TLS groups", groups);
    }

    if (load.uses_threads && (load.client_tls || load.uses_http || load.rate))
        load_fail("threads=1 cannot be combined with cert, http or rate");

    signal(SIGPIPE, SIG_IGN);
    load.loop = loop_new();
    load.latencies_us = memory_allocate((size_t)load.message_count + 1, sizeof *load.latencies_us);
    event_base_once(load.loop->base, STDIN_FILENO, EV_READ, on_timeout_or_stdin, &load,
                    &(struct timeval){.tv_sec = load.timeout_seconds});
    if (load.sink_port)
        sink_start(&load);
    load.start_time_us = clock_monotonic_us();
    senders_start(&load);
    return event_base_dispatch(load.loop->base);
}
