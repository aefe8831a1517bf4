/* Stream state, shared by stream.c (event dispatch) and stream_io.c (socket and TLS calls). */
#pragma once

#include <event2/event_struct.h>

#include <sendonce/net/stream.h>

static constexpr size_t READ_SIZE = (size_t)128 << 10;

enum stream_phase {
    PHASE_CONNECTING,
    PHASE_OPEN,
    PHASE_BEFORE_TLS, /* Plaintext output is still being written. */
    PHASE_HANDSHAKE,
    PHASE_HANDSHAKE_ON_WORKER, /* A worker owns `tls`, `descriptor` and `handshake`. */
    PHASE_FAILING,             /* The failure has not been reported to the handler yet. */
    PHASE_FAILED,
};

/* One call of SSL_do_handshake() on a worker. */
struct handshake_step {
    struct work_item work_item;
    int ssl_error; /* SSL_ERROR_NONE if the handshake is complete. */
    enum stream_event failure;
    char *error; /* Set if the handshake failed. */
};

struct stream {
    struct loop *loop;
    /* nullptr after stream_free() inside the handler or during a handshake step. */
    stream_handler *handler;
    void *context;
    bool in_handler;
    enum stream_phase phase;
    struct connector *connector;
    int descriptor;
    struct sockaddr_storage peer;
    SSL *tls;
    struct handshake_step handshake;
    char *tls_description; /* Set once the handshake is done. */
    char *error;
    enum stream_event failure;

    struct buffer input;
    struct buffer output;
    bool reading;
    bool input_ended;
    bool output_ended;
    bool drained_event_pending;
    struct event readable;
    struct event writable;

    struct event timer;
    int64_t deadline_ms;        /* Zero for none. */
    int64_t timer_due_ms;       /* Zero while the timer is not set. */
    bool needs_poll;            /* Work is pending that no socket event will signal. */
    bool polled_after_deadline; /* The socket was polled after `deadline_ms`. */
};

void stream_schedule_poll(struct stream *stream);
/* Records the first failure, and reports it to the handler on the next poll. */
void stream_fail(struct stream *stream, enum stream_event event, const char *reason);

/* Returns true if it appended to `stream->input`. */
bool stream_read_socket(struct stream *stream);
/* Returns true if all of `stream->output` was written. */
bool stream_write_socket(struct stream *stream);
/* Returns true if the handshake cannot progress until the socket is readable. */
bool stream_awaits_client_hello(const struct stream *stream);
/* Runs the next step of the handshake on a worker, then `done` on the event loop. */
void stream_start_handshake_step(struct stream *stream, void (*done)(struct task *task));
/* Applies the result of the step. Returns true if the handshake is complete. */
bool stream_finish_handshake_step(struct stream *stream);
void stream_close_socket(struct stream *stream);
