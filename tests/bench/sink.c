/* The SMTP sink. It accepts every message, and fails the run on a duplicate or unknown number. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <sendonce/base/memory.h>
#include <sendonce/mail/line_endings.h>

#include "load.h"

static constexpr size_t TERMINATOR_LENGTH = sizeof "\r\n.\r\n" - 1;

struct sink_connection {
    struct load *load;
    struct stream *stream;
    struct event *timer; /* Sends the replies, when they are delayed. */
    bool in_message;
    bool starts_tls;
    int64_t number; /* The message number, or -1 until NUMBER_FIELD is received. */
};

static bool *is_received;

static void send_replies(evutil_socket_t, short, void *context)
{
    struct sink_connection *connection = context;
    stream_flush(connection->stream);
    if (connection->starts_tls)
        stream_start_tls(connection->stream, connection->load->server_tls, nullptr);
    connection->starts_tls = false;
}

static void schedule_replies(struct sink_connection *connection)
{
    if (!connection->load->reply_delay_ms)
        send_replies(-1, 0, connection);
    else if (stream_get_output(connection->stream)->length)
        evtimer_add(connection->timer,
                    (&(struct timeval){.tv_usec = connection->load->reply_delay_ms * 1000}));
}

static const char *handle_command(struct sink_connection *connection, const char *command)
{
    if (strncasecmp(command, "EHLO", 4) == 0) {
        if (connection->load->server_tls && !stream_get_tls_description(connection->stream))
            return "250-sink.example.org\r\n250 STARTTLS\r\n";
        return "250-sink.example.org\r\n250-PIPELINING\r\n250-8BITMIME\r\n250-SIZE 100000000\r\n"
               "250-AUTH PLAIN\r\n250 ENHANCEDSTATUSCODES\r\n";
    }
    connection->starts_tls = strncasecmp(command, "STARTTLS", 8) == 0;
    connection->in_message = strncasecmp(command, "DATA", 4) == 0;
    connection->number = -1;
    return connection->starts_tls                 ? "220 2.0.0 Go ahead\r\n"
           : connection->in_message               ? "354 Go ahead\r\n"
           : strncasecmp(command, "AUTH", 4) == 0 ? "235 2.7.0 Welcome\r\n"
           : strncasecmp(command, "QUIT", 4) == 0 ? "221 2.0.0 Bye\r\n"
                                                  : "250 2.0.0 Ok\r\n";
}

static void record_message(struct load *load, int64_t number)
{
    int64_t index = number - load->first_number;
    if (index < 0 || index >= load->expected_count || is_received[index])
        load_fail("message %" PRId64 " is a duplicate or was never submitted", number);
    is_received[index] = true;
    load->received_count++;
    load_finish_if_done(load);
}

/* Consumes message data from `remaining`. Returns false if the terminator has not arrived. */
static bool read_message(struct sink_connection *connection, struct span *remaining)
{
    if (connection->number < 0) {
        const char *field =
            memmem(remaining->data, remaining->length, NUMBER_FIELD, strlen(NUMBER_FIELD));
        if (!field ||
            field + strlen(NUMBER_FIELD) + NUMBER_DIGITS > remaining->data + remaining->length)
            return false;
        connection->number = strtoll(field + strlen(NUMBER_FIELD), nullptr, 10);
    }
    const char *end = remaining->data + remaining->length;
    for (struct span rest = *remaining; rest.length;) {
        span_consume(&rest, line_find_leading_byte(rest, '.'));
        if (span_has_prefix_ignore_case(rest, ".\r\n")) {
            *remaining = span_suffix(rest, strlen(".\r\n"));
            connection->in_message = false;
            buffer_format(stream_get_output(connection->stream),
                          "250 2.0.0 Ok: queued as %" PRIX64 "\r\n", connection->number);
            record_message(connection->load, connection->number);
            return true;
        }
    }
    if (remaining->length >= TERMINATOR_LENGTH)
        *remaining = (struct span){end - (TERMINATOR_LENGTH - 1), TERMINATOR_LENGTH - 1};
    return false;
}

static void on_stream_event(struct stream *stream, enum stream_event event, void *context)
{
    struct sink_connection *connection = context;
    if (event == STREAM_INPUT) {
        struct buffer *input = stream_get_input(stream);
        struct span remaining = buffer_get_span(input);
        for (struct span line; !connection->in_message || read_message(connection, &remaining);) {
            if (!load_consume_line(&remaining, &line))
                break;
            buffer_append_string(stream_get_output(stream), handle_command(connection, line.data));
        }
        buffer_consume(input, input->length - remaining.length);
        schedule_replies(connection);
    } else if (event == STREAM_CLOSED || event == STREAM_FAILED) {
        event_free(connection->timer);
        stream_free(&stream);
        free(connection);
    }
}

static void on_connection(evutil_socket_t listener, short, void *load)
{
    int descriptor = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK);
    if (descriptor < 0)
        return;
    struct sink_connection *connection = memory_allocate(1, sizeof *connection);
    connection->load = load;
    connection->stream =
        stream_adopt(connection->load->loop, descriptor, on_stream_event, connection);
    connection->timer = evtimer_new(connection->load->loop->base, send_replies, connection);
    buffer_append_string(stream_get_output(connection->stream), "220 sink.example.org ESMTP\r\n");
    schedule_replies(connection);
}

void sink_start(struct load *load)
{
    is_received = memory_allocate((size_t)load->expected_count, sizeof *is_received);
    struct sockaddr_storage address;
    int listener = load_create_socket(load->sink_port, &address);
    evutil_make_listen_socket_reuseable(listener);
    evutil_make_socket_nonblocking(listener);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        load_fail("cannot listen on sink port %" PRId64 ": %s", load->sink_port, strerror(errno));
    event_add(event_new(load->loop->base, listener, EV_READ | EV_PERSIST, on_connection, load),
              nullptr);
}
