/* A stream's socket and TLS calls. No function here calls the stream's handler. */
#include "stream_io.h"

#include <errno.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <openssl/err.h>

#include <sendonce/base/memory.h>
#include <sendonce/net/tls.h>

/* Handles `errno` after a socket call. Returns true if the call should be retried later. */
static bool handle_socket_error(struct stream *stream)
{
    if (errno == EAGAIN || errno == EINTR)
        return true;
    struct error error;
    error_set(&error, "the connection broke: %s", strerror(errno));
    stream_fail(stream, STREAM_FAILED, error.text);
    return false;
}

/* Handles the `result` of an unsuccessful TLS call. `allow_eof` accepts a close by the peer. */
static void handle_tls_error(struct stream *stream, int result, bool allow_eof)
{
    int reason = SSL_get_error(stream->tls, result);
    if (reason == SSL_ERROR_WANT_WRITE) {
        event_add(&stream->writable, nullptr);
    } else if (reason == SSL_ERROR_ZERO_RETURN && allow_eof) {
        stream->input_ended = true;
    } else if (reason != SSL_ERROR_WANT_READ) {
        struct error error;
        bool untrusted = tls_describe_error(stream->tls, &error);
        stream_fail(stream, untrusted ? STREAM_UNTRUSTED : STREAM_FAILED, error.text);
    }
}

static size_t read_plain(struct stream *stream, char *destination)
{
    ssize_t length = recv(stream->descriptor, destination, READ_SIZE, 0);
    if (length < 0)
        handle_socket_error(stream);
    stream->input_ended = length == 0;
    return length > 0 ? (size_t)length : 0;
}

/* Stops when OpenSSL's buffer is empty, which saves a read that would return EAGAIN. */
static size_t read_tls(struct stream *stream, char *destination)
{
    size_t total = 0;
    do {
        if (total == READ_SIZE) {
            stream_schedule_poll(stream);
            break;
        }
        ERR_clear_error();
        int length = SSL_read(stream->tls, destination + total, (int)(READ_SIZE - total));
        if (length <= 0) {
            handle_tls_error(stream, length, true);
            break;
        }
        total += (size_t)length;
    } while (SSL_has_pending(stream->tls));
    return total;
}

bool stream_read_socket(struct stream *stream)
{
    char *destination = buffer_reserve(&stream->input, READ_SIZE);
    size_t length = stream->tls ? read_tls(stream, destination) : read_plain(stream, destination);
    buffer_advance(&stream->input, length);
    return length > 0;
}

/* Returns the number of bytes written, or 0 if the socket would block or has failed. */
static size_t write_chunk(struct stream *stream, struct span bytes)
{
    if (stream->tls_description) {
        size_t length = 0;
        ERR_clear_error();
        if (!SSL_write_ex(stream->tls, bytes.data, bytes.length, &length))
            handle_tls_error(stream, 0, false);
        return length;
    }
    ssize_t length = send(stream->descriptor, bytes.data, bytes.length, MSG_NOSIGNAL);
    if (length < 0 && handle_socket_error(stream))
        event_add(&stream->writable, nullptr);
    return length > 0 ? (size_t)length : 0;
}

bool stream_write_socket(struct stream *stream)
{
    struct buffer *output = &stream->output;
    size_t sent = 0;
    for (size_t length = 1; length && sent < output->length; sent += length)
        length = write_chunk(stream, (struct span){output->data + sent, output->length - sent});
    buffer_consume(output, sent);
    return !output->length;
}

bool stream_awaits_client_hello(const struct stream *stream)
{
    return SSL_is_server(stream->tls) && SSL_get_rbio(stream->tls) == SSL_get_wbio(stream->tls);
}

/* Runs on a worker, whose thread-local OpenSSL error queue has the cause of a failure. */
static void run_handshake_step(struct work_item *work_item)
{
    struct stream *stream = CONTAINER_OF(work_item, struct stream, handshake.work_item);
    struct handshake_step *step = &stream->handshake;
    ERR_clear_error();
    step->ssl_error = SSL_get_error(stream->tls, SSL_do_handshake(stream->tls));
    if (step->ssl_error != SSL_ERROR_NONE && step->ssl_error != SSL_ERROR_WANT_READ &&
        step->ssl_error != SSL_ERROR_WANT_WRITE) {
        struct error error;
        step->failure = tls_describe_error(stream->tls, &error) ? STREAM_UNTRUSTED : STREAM_FAILED;
        step->error = string_copy(error.text);
    }
    /* Input received before the handshake is consumed by now, since a handshake needs a round trip.
     */
    BIO *socket = SSL_get_wbio(stream->tls);
    if (SSL_get_rbio(stream->tls) != socket && BIO_up_ref(socket))
        SSL_set0_rbio(stream->tls, socket);
}

void stream_start_handshake_step(struct stream *stream, void (*done)(struct task *task))
{
    struct loop *loop = stream->loop;
    event_del(&stream->readable);
    event_del(&stream->writable);
    stream->phase = PHASE_HANDSHAKE_ON_WORKER;
    struct thread_pool *pool =
        SSL_is_server(stream->tls) ? loop->server_handshake_pool : loop->client_handshake_pool;
    loop_offload(loop, pool, &stream->handshake.work_item, run_handshake_step, done);
}

bool stream_finish_handshake_step(struct stream *stream)
{
    const struct handshake_step *step = &stream->handshake;
    stream->phase = PHASE_HANDSHAKE;
    if (step->error) {
        stream_fail(stream, step->failure, step->error);
        return false;
    }
    event_add(step->ssl_error == SSL_ERROR_WANT_WRITE ? &stream->writable : &stream->readable,
              nullptr);
    if (step->ssl_error != SSL_ERROR_NONE)
        return false;
    stream->tls_description =
        string_format("%s %s", SSL_get_version(stream->tls), SSL_get_cipher_name(stream->tls));
    stream->phase = PHASE_OPEN;
    if (SSL_has_pending(stream->tls) || stream->drained_event_pending)
        stream_schedule_poll(stream);
    return true;
}

void stream_close_socket(struct stream *stream)
{
    if (stream->tls_description && stream->phase == PHASE_OPEN && !stream->output.length &&
        !stream->output_ended)
        SSL_shutdown(stream->tls);
    SSL_free(stream->tls);
    if (stream->descriptor >= 0) {
        event_del(&stream->readable);
        event_del(&stream->writable);
        close(stream->descriptor);
    }
}

bool stream_is_idle(struct stream *stream)
{
    char byte;
    if (stream->phase != PHASE_OPEN || stream->input_ended || stream->input.length)
        return false;
    if (!stream->tls)
        return recv(stream->descriptor, &byte, 1, MSG_PEEK) < 0 && handle_socket_error(stream);
    ERR_clear_error();
    int result = SSL_peek(stream->tls, &byte, 1);
    int reason = SSL_get_error(stream->tls, result);
    if (reason == SSL_ERROR_NONE || reason == SSL_ERROR_ZERO_RETURN)
        stream_schedule_poll(stream);
    else
        handle_tls_error(stream, result, false);
    return reason == SSL_ERROR_WANT_READ;
}

void stream_end_output(struct stream *stream)
{
    /* Sends no close_notify: a peer that closed with it unread would cause a TCP reset. */
    stream->output_ended = true;
    shutdown(stream->descriptor, SHUT_WR);
}

size_t stream_count_unread(const struct stream *stream)
{
    int unread_size = 0;
    ioctl(stream->descriptor, SIOCINQ, &unread_size);
    bool buffered = stream->tls_description && SSL_has_pending(stream->tls);
    return (size_t)unread_size + (buffered ? 2 * SSL3_RT_MAX_PACKET_SIZE : 0);
}

bool stream_is_output_acknowledged(const struct stream *stream)
{
    int reason = 0;
    int unacknowledged = 0;
    /* Our own FIN counts as one byte. */
    return stream->phase == PHASE_OPEN && !stream->output.length &&
           !getsockopt(stream->descriptor, SOL_SOCKET, SO_ERROR, &reason,
                       &(socklen_t){sizeof reason}) &&
           !reason && !ioctl(stream->descriptor, SIOCOUTQ, &unacknowledged) &&
           unacknowledged <= (int)stream->output_ended;
}

void stream_start_tls(struct stream *stream, SSL_CTX *context, const char *host)
{
    if (stream->phase != PHASE_OPEN)
        return;
    SSL *tls = stream->tls = SSL_new(context);
    if (!tls || !SSL_set_fd(tls, stream->descriptor) || (host && !tls_expect_host(tls, host))) {
        stream_fail(stream, STREAM_FAILED, "cannot set up TLS for this connection");
        return;
    }
    (host ? SSL_set_connect_state : SSL_set_accept_state)(tls);
    SSL_set_read_ahead(tls, 1);
    SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                          SSL_MODE_RELEASE_BUFFERS);
    if (stream->input.length) {
        SSL_set0_rbio(tls, BIO_new(BIO_s_mem()));
        BIO_write(SSL_get_rbio(tls), stream->input.data, (int)stream->input.length);
        buffer_truncate(&stream->input, 0);
    }
    stream->phase = PHASE_BEFORE_TLS;
    stream_schedule_poll(stream);
}
