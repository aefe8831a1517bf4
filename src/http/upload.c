/* Admits request bodies over `body_limit`, and refuses oversized ones before they arrive.
 *
 * evhttp 2.1 buffers a whole body, and has no callback for a request's header. So this file watches
 * the socket's input, and raises the connection's limit if the header names an upload path. Once
 * `body_limit` bytes have arrived, reading pauses until the request is authorized and its size is
 * reserved. */
#include <stdlib.h>
#include <string.h>

#include <event2/buffer.h>
#include <event2/event.h>

#include <sendonce/base/memory.h>
#include <sendonce/mail/header.h>

#include "connection.h"

/* evhttp does not limit a chunk's size line, so the socket's own buffer has a limit too. */
static constexpr size_t INPUT_MARGIN = 65536;
/* Closing while the client is still sending would reset the connection and discard the response. */
static constexpr int LINGER_SECONDS = 10;

struct http_upload_check {
    struct work_item work_item;
    struct http_server *server;
    struct http_connection *connection; /* nullptr once it has closed. */
    char *authorization;
    bool is_authorized;
};

static void set_body_limit(struct http_connection *connection, size_t limit)
{
    if (connection->http)
        evhttp_connection_set_max_body_size(connection->http, (ev_ssize_t)limit);
    bufferevent_setwatermark(connection->socket, EV_READ, 0, limit + INPUT_MARGIN);
}

/* Allows for the framing of a chunked body. The handler checks the exact size. */
static size_t get_wire_limit(const struct http_upload *upload)
{
    return upload->limit + upload->limit / 16 + INPUT_MARGIN;
}

static void discard_input(struct bufferevent *socket, void *)
{
    evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
}

static void on_refused_socket_event(struct bufferevent *, short, void *connection)
{
    http_connection_close(connection);
}

/* Takes the socket from evhttp, responds, and discards the rest of the body. */
static void refuse_upload(struct http_connection *connection, int status, const char *phrase,
                          const char *message)
{
    AUTO_FREE char *body =
        http_server_format_error(connection->server, connection->upload.path, status, message);
    connection->upload.phase = UPLOAD_INACTIVE;
    bufferevent_setcb(connection->socket, discard_input, nullptr, on_refused_socket_event,
                      connection);
    evbuffer_add_printf(bufferevent_get_output(connection->socket),
                        "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\n"
                        "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                        status, phrase, strlen(body), body);
    bufferevent_enable(connection->socket, EV_READ | EV_WRITE);
    evtimer_add(connection->timer, &(struct timeval){.tv_sec = LINGER_SECONDS});
}

static void refuse_oversized_upload(struct http_connection *connection)
{
    AUTO_FREE char *message =
        string_format("the body is larger than the limit of %zu bytes", connection->upload.limit);
    refuse_upload(connection, HTTP_ENTITYTOOLARGE, "Content Too Large", message);
}

/* Resumes paused uploads in order, while their total size is within one upload's limit. */
static void admit_uploads(struct http_server *server)
{
    struct http_connection *connection;
    TAILQ_FOREACH (connection, &server->connections, link) {
        struct http_upload *upload = &connection->upload;
        if (upload->phase != UPLOAD_QUEUED)
            continue;
        size_t size = upload->content_length ? upload->content_length : upload->limit;
        if (server->reserved_bytes && server->reserved_bytes + size > upload->limit)
            return;
        server->reserved_bytes += upload->reserved_bytes = size;
        upload->phase = UPLOAD_ADMITTED;
        http_connection_restart_timer(connection);
        bufferevent_enable(connection->socket, EV_READ);
    }
}

void upload_release_bytes(struct http_server *server, size_t *reserved_bytes)
{
    if (!*reserved_bytes)
        return;
    server->reserved_bytes -= *reserved_bytes;
    *reserved_bytes = 0;
    admit_uploads(server);
}

static void check_authorization(struct work_item *work_item)
{
    struct http_upload_check *check = CONTAINER_OF(work_item, struct http_upload_check, work_item);
    const struct http_server_options *options = &check->server->options;
    check->is_authorized = options->authorize_upload(options->context, check->authorization);
}

static void on_authorization_checked(struct task *task)
{
    struct http_upload_check *check = CONTAINER_OF(task, struct http_upload_check, work_item.done);
    struct http_connection *connection = check->connection;
    check->server->exchange_count--;
    if (connection) {
        connection->upload.check = nullptr;
        connection->upload.phase = UPLOAD_QUEUED;
        if (check->is_authorized)
            admit_uploads(check->server);
        else
            refuse_upload(connection, 401, "Unauthorized",
                          "a body of this size needs a valid token that may send mail");
    }
    free(check->authorization);
    free(check);
}

/* Returns an empty span if the request has no such field. */
static struct span find_field(const struct http_upload *upload, const char *name)
{
    struct span fields = buffer_get_span(&upload->head);
    struct header_field field;
    fields = span_suffix(fields, span_find_byte(fields, '\n') + 1);
    return header_next_named(&fields, name, &field) ? span_trim(field.value) : span_from_string("");
}

static void pause_upload(struct http_connection *connection)
{
    struct http_server *server = connection->server;
    struct span authorization = find_field(&connection->upload, "Authorization");
    struct http_upload_check *check = NEW(struct http_upload_check);
    *check = (struct http_upload_check){
        .work_item = {.work = check_authorization,
                      .done.run = on_authorization_checked,
                      .reply_to = server->task_queue},
        .server = server,
        .connection = connection,
        .authorization = memory_copy(authorization.data, authorization.length),
    };
    connection->upload.check = check;
    connection->upload.phase = UPLOAD_AUTHORIZING;
    bufferevent_disable(connection->socket, EV_READ);
    server->exchange_count++;
    thread_pool_post(server->workers, &check->work_item);
}

static void parse_head(struct http_connection *connection)
{
    struct http_upload *upload = &connection->upload;
    struct http_server *server = connection->server;
    upload->phase = UPLOAD_INACTIVE;
    if (strncmp(upload->head.data, "POST ", strlen("POST ")) != 0)
        return;
    const char *target = upload->head.data + strlen("POST ");
    upload->path = memory_copy(target, strcspn(target, "? \r\n"));
    upload->limit = server->options.get_upload_limit(server->config, upload->path);
    if (!upload->limit)
        return;
    int64_t length = 0;
    if (!find_field(upload, "Transfer-Encoding").length)
        span_parse_number(find_field(upload, "Content-Length"), INT64_MAX, &length);
    upload->content_length = (size_t)length;
    upload->phase = UPLOAD_RECEIVING;
    if (upload->content_length > upload->limit)
        refuse_oversized_upload(connection);
    else
        set_body_limit(connection, get_wire_limit(upload));
}

/* Copies from the last `added_count` bytes of `input`, until the blank line. */
static void read_head(struct http_connection *connection, struct evbuffer *input,
                      size_t added_count)
{
    struct buffer *head = &connection->upload.head;
    size_t searched = head->length < 3 ? 0 : head->length - 3;
    size_t count = added_count < HTTP_HEADER_LIMIT ? added_count : HTTP_HEADER_LIMIT;
    struct evbuffer_ptr start;
    evbuffer_ptr_set(input, &start, evbuffer_get_length(input) - added_count, EVBUFFER_PTR_SET);
    evbuffer_copyout_from(input, &start, buffer_reserve(head, count), count);
    buffer_advance(head, count);
    const char *end = memmem(head->data + searched, head->length - searched, CRLF CRLF, 4);
    if (end) {
        buffer_truncate(head, (size_t)(end - head->data) + strlen(CRLF));
        parse_head(connection);
    } else if (head->length > HTTP_HEADER_LIMIT) {
        connection->upload.phase = UPLOAD_INACTIVE;
    }
}

/* Runs before evhttp sees the input. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *argument)
{
    struct http_connection *connection = argument;
    struct http_upload *upload = &connection->upload;
    if (!change->n_added || !connection->http)
        return;
    upload->received_bytes += change->n_added;
    if (upload->phase == UPLOAD_READING_HEAD)
        read_head(connection, input, change->n_added);
    else if (upload->phase == UPLOAD_RECEIVING &&
             upload->received_bytes > connection->server->options.body_limit)
        pause_upload(connection);
    else if (upload->phase == UPLOAD_ADMITTED && upload->received_bytes > get_wire_limit(upload))
        refuse_oversized_upload(connection);
}

void upload_attach(struct http_connection *connection)
{
    set_body_limit(connection, connection->server->options.body_limit);
    if (connection->server->options.get_upload_limit)
        evbuffer_add_cb(bufferevent_get_input(connection->socket), on_input, connection);
}

size_t upload_end(struct http_connection *connection)
{
    struct http_upload *upload = &connection->upload;
    size_t reserved_bytes = upload->reserved_bytes;
    if (upload->check)
        upload->check->connection = nullptr;
    if (upload->limit)
        set_body_limit(connection, connection->server->options.body_limit);
    buffer_destroy(&upload->head);
    free(upload->path);
    *upload = (struct http_upload){};
    return reserved_bytes;
}

void upload_await_head(struct http_connection *connection)
{
    /* Part of a pipelined request has been missed, so it keeps the ordinary limit. */
    if (!evbuffer_get_length(bufferevent_get_input(connection->socket)))
        connection->upload.phase = UPLOAD_READING_HEAD;
}

void upload_detach(struct http_connection *connection)
{
    evbuffer_remove_cb(bufferevent_get_input(connection->socket), on_input, connection);
    connection->server->reserved_bytes -= upload_end(connection);
    admit_uploads(connection->server);
}
