/* Connections on the event loop. The read event stays armed and the timer is only rescheduled to an
 * earlier time, so a command and its reply cost one read and one write system call. */
#include <sendonce/net/stream.h>

#include <stdlib.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>

#include "connect.h"
#include "stream_io.h"

/* Unconsumed input up to this size is copied, so that the loop's shared buffer can be returned. */
static constexpr int MAX_COPIED_INPUT_SIZE = 4096;

static void set_timer(struct stream *stream, int64_t due_ms, int64_t now)
{
    if (stream->timer_due_ms && stream->timer_due_ms <= due_ms)
        return;
    int64_t delay_ms = due_ms > now ? due_ms - now : 0;
    stream->timer_due_ms = due_ms;
    event_add(&stream->timer, &(struct timeval){delay_ms / SECOND, delay_ms % SECOND * 1000});
}

/* Uses the timer instead of event_active(), so that other connections are served first. */
void stream_schedule_poll(struct stream *stream)
{
    int64_t now = clock_monotonic_ms();
    stream->needs_poll = true;
    set_timer(stream, now, now);
}

void stream_fail(struct stream *stream, enum stream_event event, const char *reason)
{
    if (stream->phase >= PHASE_FAILING)
        return;
    stream->phase = PHASE_FAILING;
    stream->failure = event;
    stream->error = string_copy(reason);
    stream_schedule_poll(stream);
}

static void destroy_stream(struct stream *stream)
{
    buffer_destroy(&stream->input);
    buffer_destroy(&stream->output);
    free(stream->tls_description);
    free(stream->handshake.error);
    free(stream->error);
    free(stream);
}

/* Returns false if the handler freed `stream`. */
static bool dispatch_event(struct stream *stream, enum stream_event event)
{
    stream->in_handler = true;
    stream->handler(stream, event, stream->context);
    stream->in_handler = false;
    if (stream->handler)
        return true;
    if (stream->phase != PHASE_HANDSHAKE_ON_WORKER)
        destroy_stream(stream);
    return false;
}

/* Copies the input into `other`, which becomes the input buffer. Returns the previous buffer,
 * emptied. */
static struct buffer move_input(struct stream *stream, struct buffer other)
{
    struct buffer old = stream->input;
    if (old.length)
        buffer_append(&other, old.data, old.length);
    stream->input = other;
    buffer_truncate(&old, 0);
    return old;
}

static void borrow_input(struct stream *stream)
{
    if (stream->input.capacity >= READ_SIZE)
        return;
    struct buffer own_buffer = move_input(stream, stream->loop->shared_input);
    stream->loop->shared_input = (struct buffer){};
    buffer_destroy(&own_buffer);
}

static void return_input(struct stream *stream)
{
    if (stream->input.capacity < READ_SIZE || stream->input.length > MAX_COPIED_INPUT_SIZE)
        return;
    buffer_destroy(&stream->loop->shared_input);
    stream->loop->shared_input = move_input(stream, (struct buffer){});
}

/* Returns false if the handler freed `stream`. */
static bool process_input(struct stream *stream)
{
    borrow_input(stream);
    if (stream_read_socket(stream) && !dispatch_event(stream, STREAM_INPUT))
        return false;
    return_input(stream);
    if (!stream->input_ended)
        return true;
    event_del(&stream->readable);
    /* After a failed write has consumed the reset's errno, end of input is not a clean close. */
    return stream->phase >= PHASE_FAILING || dispatch_event(stream, STREAM_CLOSED);
}

/* Delivers pending input before the failure, since a peer often sends an error reply and then
 * resets. */
static void report_failure(struct stream *stream)
{
    bool may_have_input = stream->descriptor >= 0 && stream->reading && !stream->input_ended &&
                          (!stream->tls || stream->tls_description);
    if (may_have_input && !process_input(stream))
        return;
    stream->phase = PHASE_FAILED;
    if (stream->descriptor >= 0) {
        event_del(&stream->readable);
        event_del(&stream->writable);
    }
    dispatch_event(stream, stream->failure);
}

static void on_handshake_step_done(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, handshake.work_item.done);
    if (!stream->handler) {
        stream_close_socket(stream);
        destroy_stream(stream);
    } else if (stream_finish_handshake_step(stream)) {
        dispatch_event(stream, STREAM_SECURED);
    }
}

/* Performs the I/O that `events` (EV_READ, EV_WRITE) allows. */
static void on_socket_ready(evutil_socket_t, short events, void *argument)
{
    struct stream *stream = argument;
    if (stream->phase == PHASE_BEFORE_TLS) {
        if (stream_write_socket(stream)) {
            stream->drained_event_pending = false;
            stream->phase = PHASE_HANDSHAKE;
            event_add(&stream->readable, nullptr);
            if (stream_awaits_client_hello(stream))
                return;
        } else {
            event_del(&stream->readable);
        }
    }
    if (stream->phase == PHASE_HANDSHAKE)
        stream_start_handshake_step(stream, on_handshake_step_done);
    if (stream->phase == PHASE_OPEN && events & EV_WRITE && stream->drained_event_pending &&
        stream_write_socket(stream)) {
        stream->drained_event_pending = false;
        if (!dispatch_event(stream, STREAM_DRAINED))
            return;
    }
    if (stream->phase == PHASE_OPEN && events & EV_READ) {
        if (!stream->reading || stream->input_ended)
            event_del(&stream->readable);
        else if (!process_input(stream))
            return;
    }
    if (stream->phase == PHASE_FAILING)
        report_failure(stream);
}

static void on_timer(evutil_socket_t descriptor, short, void *argument)
{
    struct stream *stream = argument;
    int64_t now = clock_monotonic_ms();
    stream->timer_due_ms = 0;
    bool is_due = stream->deadline_ms && stream->deadline_ms <= now;
    /* After SIGCONT, timers fire before socket events, although the peer may have replied in time.
     */
    if (is_due && !stream->polled_after_deadline)
        stream->needs_poll = stream->polled_after_deadline = true;
    if (is_due && !stream->needs_poll) {
        stream->deadline_ms = 0;
        dispatch_event(stream, STREAM_TIMEOUT);
        return;
    }
    if (stream->deadline_ms)
        set_timer(stream, stream->deadline_ms, now);
    if (stream->needs_poll) {
        stream->needs_poll = false;
        on_socket_ready(descriptor, EV_READ | EV_WRITE, stream);
    }
}

static struct stream *stream_new(struct loop *loop, stream_handler *handler, void *context)
{
    struct stream *stream = NEW(struct stream);
    stream->loop = loop;
    stream->handler = handler;
    stream->context = context;
    stream->descriptor = -1;
    stream->reading = true;
    event_assign(&stream->timer, loop->base, -1, 0, on_timer, stream);
    return stream;
}

static void attach_socket(struct stream *stream, int descriptor)
{
    struct event_base *base = stream->loop->base;
    stream->descriptor = descriptor;
    stream->phase = PHASE_OPEN;
    event_assign(&stream->readable, base, descriptor, EV_READ | EV_PERSIST, on_socket_ready,
                 stream);
    event_assign(&stream->writable, base, descriptor, EV_WRITE, on_socket_ready, stream);
    event_add(&stream->readable, nullptr);
}

struct stream *stream_adopt(struct loop *loop, int descriptor, stream_handler *handler,
                            void *context)
{
    struct stream *stream = stream_new(loop, handler, context);
    attach_socket(stream, descriptor);
    return stream;
}

static void on_connected(const struct connect_result *result, void *context)
{
    struct stream *stream = context;
    stream->connector = nullptr;
    if (result->descriptor < 0) {
        stream_fail(stream, STREAM_FAILED, result->failure);
        return;
    }
    stream->peer = result->peer;
    attach_socket(stream, result->descriptor);
    if (stream->drained_event_pending)
        stream_schedule_poll(stream);
    dispatch_event(stream, STREAM_CONNECTED);
}

struct stream *stream_connect(struct loop *loop, const char *host, int port,
                              stream_handler *handler, void *context)
{
    struct stream *stream = stream_new(loop, handler, context);
    stream->connector = connector_start(loop, host, port, on_connected, stream);
    return stream;
}

void stream_free(struct stream **pointer)
{
    struct stream *stream = *pointer;
    *pointer = nullptr;
    if (!stream)
        return;
    connector_cancel(&stream->connector);
    event_del(&stream->timer);
    stream->handler = nullptr;
    if (stream->phase == PHASE_HANDSHAKE_ON_WORKER)
        return;
    stream_close_socket(stream);
    if (stream->in_handler) {
        buffer_truncate(&stream->input, 0);
        return_input(stream);
    } else {
        destroy_stream(stream);
    }
}

struct buffer *stream_get_input(struct stream *stream)
{
    return &stream->input;
}

struct buffer *stream_get_output(struct stream *stream)
{
    return &stream->output;
}

bool stream_flush(struct stream *stream)
{
    bool may_write = stream->phase == PHASE_OPEN || stream->phase == PHASE_BEFORE_TLS;
    stream->drained_event_pending = !may_write || !stream_write_socket(stream);
    return !stream->drained_event_pending;
}

void stream_set_reading(struct stream *stream, bool reading)
{
    bool resumes = reading && !stream->reading;
    stream->reading = reading;
    if (!resumes || stream->phase != PHASE_OPEN || stream->input_ended)
        return;
    event_add(&stream->readable, nullptr);
    if (stream->tls && SSL_has_pending(stream->tls))
        stream_schedule_poll(stream);
}

void stream_set_timeout(struct stream *stream, int64_t timeout_ms)
{
    int64_t now = clock_monotonic_ms();
    stream->deadline_ms = timeout_ms ? now + timeout_ms : 0;
    stream->polled_after_deadline = false;
    if (timeout_ms)
        set_timer(stream, stream->deadline_ms, now);
}

const char *stream_get_tls_description(const struct stream *stream)
{
    return stream->tls_description;
}

const struct sockaddr *stream_get_peer(const struct stream *stream)
{
    return (const struct sockaddr *)&stream->peer;
}

const char *stream_get_error(const struct stream *stream)
{
    return stream->error ? stream->error : "the peer closed the connection";
}
