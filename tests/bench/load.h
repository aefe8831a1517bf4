/* The load generator: SMTP or HTTP senders, and a sink. By default they share one thread, to
 * minimize the CPU time that they take from the relay under test. */
#pragma once

#include <sendonce/net/stream.h>

/* The length of a message number, and of each placeholder in the template. */
constexpr int NUMBER_DIGITS = 10;
constexpr char NUMBER_FIELD[] = "\r\nX-Bench-Number: ";

struct load {
    struct loop *loop;

    int64_t relay_port;
    int64_t sink_port;
    int64_t connection_count;
    int64_t message_count;   /* Messages to submit. */
    int64_t first_number;    /* The number of the first message. */
    int64_t distinct_count;  /* Message numbers wrap after this many, which produces duplicates. */
    int64_t expected_count;  /* Messages that the sink must receive. */
    int64_t reconnect;       /* If nonzero, each message uses a new connection. */
    int64_t rate;            /* Messages per second, or 0 for no limit. */
    int64_t reply_delay_ms;  /* The delay before each reply of the sink. */
    int64_t recipient_count; /* Recipients are drawn from this many. If 0, each one is unique. */
    int64_t uses_threads;    /* If nonzero, each sender has a thread and uses blocking I/O. */
    int64_t timeout_seconds;
    int64_t uses_http;      /* If nonzero, the template is an HTTP request. */
    struct buffer template; /* Ends with the terminator. */
    SSL_CTX *client_tls;    /* If these are set, both sides use STARTTLS and AUTH. */
    SSL_CTX *server_tls;

    _Atomic int64_t submitted_count;
    _Atomic int64_t acknowledged_count;
    _Atomic int64_t received_count;
    _Atomic bool is_finished;
    int64_t *latencies_us; /* Of the reply to each terminator. */
    int64_t start_time_us;
};

void senders_start(struct load *load);
void sink_start(struct load *load);

/* Prints the results once every message is acknowledged and the sink has `expected_count`. */
void load_finish_if_done(struct load *load);
/* Prints the message to stderr and exits with status 1. */
[[noreturn, gnu::format(printf, 1, 2)]] void load_fail(const char *format, ...);
/* Returns a TCP socket with TCP_NODELAY, and sets `address` to `port` on loopback. */
[[nodiscard]] int load_create_socket(int64_t port, struct sockaddr_storage *address);
/* Moves the first complete line of `remaining` to `line`. Returns false if there is none. */
[[nodiscard]] bool load_consume_line(struct span *remaining, struct span *line);
