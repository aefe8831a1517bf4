/* The senders. An SMTP sender pipelines MAIL, RCPT and DATA, and waits for the 354 and for the
 * reply to the terminator. An HTTP sender has one request in flight on a keep-alive connection. A
 * sender runs on the event loop or, with `uses_threads`, on a thread of its own. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <xxhash.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>

#include "load.h"

/* The user name and the password are both "bench". */
static constexpr char AUTH_COMMAND[] = "AUTH PLAIN AGJlbmNoAGJlbmNo\r\n";
static constexpr size_t MAX_PLACEHOLDERS = 16;
/* A message is copied in chunks that fit in the CPU cache. The first has every placeholder. */
static constexpr size_t CHUNK_SIZE = (size_t)256 << 10;

/* The SMTP stage whose reply a sender expects next. */
enum sender_stage {
    GREETING,
    EHLO,
    STARTTLS,
    AUTH,
    MAIL,
    RCPT,
    DATA,
    TERMINATOR,
    QUIT
};

/* The values that replace placeholders in the template. */
enum field {
    FIELD_NUMBER,
    FIELD_RECIPIENT,
    FIELD_RANDOM_HIGH,
    FIELD_RANDOM_LOW,
    FIELD_COUNT
};

static const char *const PLACEHOLDERS[FIELD_COUNT] = {"##########", "%%%%%%%%%%", "^^^^^^^^^^",
                                                      "~~~~~~~~~~"};

struct sender {
    struct load *load;
    struct stream *stream; /* Without `uses_threads`. */
    int descriptor;        /* With `uses_threads`. -1 while disconnected. */
    struct buffer *input;
    struct buffer *output;
    struct span unsent; /* The part of the template that is not yet in `output`. */
    struct event *timer;
    enum sender_stage stage;
    int64_t index; /* The current message's position in submission order. */
    char fields[FIELD_COUNT][NUMBER_DIGITS + 1];
    int64_t terminator_time_us;
};

static struct {
    size_t offset;
    size_t field;
} placeholders[MAX_PLACEHOLDERS];
static size_t placeholder_count;

static void connect_sender(struct sender *sender);
static void send_message(struct sender *sender);

static void send_command(struct sender *sender, const char *text, enum sender_stage stage)
{
    struct buffer *output = sender->output;
    buffer_append_string(output, text);
    sender->stage = stage;
    if (sender->stream)
        stream_flush(sender->stream);
    else if (send(sender->descriptor, output->data, output->length, 0) == (ssize_t)output->length)
        buffer_truncate(output, 0);
    else
        load_fail("cannot write to the relay: %s", strerror(errno));
}

static void send_envelope(evutil_socket_t, short, void *context)
{
    struct sender *sender = context;
    if (sender->load->uses_http) {
        send_message(sender);
        return;
    }
    buffer_format(sender->output,
                  "MAIL FROM:<billing@example.com>\r\nRCPT TO:<customer-%s@example.org>\r\n",
                  sender->fields[FIELD_RECIPIENT]);
    send_command(sender, "DATA\r\n", MAIL);
}

/* The pseudorandom fields are hashes of `number`, so a duplicate has the same ones. */
static void generate_fields(struct sender *sender, uint32_t number)
{
    XXH128_hash_t hash = XXH3_128bits(&number, sizeof number);
    uint64_t recipient_count = (uint64_t)sender->load->recipient_count;
    uint32_t recipient = recipient_count ? (uint32_t)(hash.low64 % recipient_count) : number;
    constexpr size_t SIZE = NUMBER_DIGITS + 1;
    snprintf(sender->fields[FIELD_NUMBER], SIZE, "%010" PRIu32, number);
    snprintf(sender->fields[FIELD_RECIPIENT], SIZE, "%010" PRIu32, recipient);
    snprintf(sender->fields[FIELD_RANDOM_HIGH], SIZE, "%010" PRIx64, hash.high64 >> 24);
    snprintf(sender->fields[FIELD_RANDOM_LOW], SIZE, "%010" PRIx64, hash.low64 >> 24);
}

static void begin_message(struct sender *sender)
{
    struct load *load = sender->load;
    sender->index = load->submitted_count++;
    if (sender->index >= load->message_count) {
        send_command(sender, load->uses_http ? "" : "QUIT\r\n", QUIT);
        return;
    }
    generate_fields(sender, (uint32_t)(load->first_number + sender->index % load->distinct_count));
    int64_t delay_us = !load->rate ? 0
                                   : load->start_time_us + sender->index * 1'000'000 / load->rate -
                                         clock_monotonic_us();
    if (delay_us > 0)
        evtimer_add(sender->timer, (&(struct timeval){delay_us / 1'000'000, delay_us % 1'000'000}));
    else
        send_envelope(-1, 0, sender);
}

/* Sends the rest of the template, until the socket would block. */
static void send_remaining_chunks(struct sender *sender)
{
    while (sender->unsent.length && !sender->output->length) {
        struct span chunk = span_consume(&sender->unsent, MIN(sender->unsent.length, CHUNK_SIZE));
        buffer_append(sender->output, chunk.data, chunk.length);
        send_command(sender, "", TERMINATOR);
    }
}

static void send_message(struct sender *sender)
{
    struct buffer *output = sender->output;
    size_t start = output->length;
    sender->unsent = buffer_get_span(&sender->load->template);
    struct span chunk = span_consume(&sender->unsent, MIN(sender->unsent.length, CHUNK_SIZE));
    buffer_append(output, chunk.data, chunk.length);
    for (size_t i = 0; i < placeholder_count; i++)
        memcpy(output->data + start + placeholders[i].offset, sender->fields[placeholders[i].field],
               NUMBER_DIGITS);
    sender->terminator_time_us = clock_monotonic_us();
    send_command(sender, "", TERMINATOR);
    send_remaining_chunks(sender);
}

static void on_accepted(struct sender *sender)
{
    struct load *load = sender->load;
    load->latencies_us[sender->index] = clock_monotonic_us() - sender->terminator_time_us;
    load->acknowledged_count++;
    if (load->reconnect)
        send_command(sender, "QUIT\r\n", QUIT);
    else
        begin_message(sender);
    load_finish_if_done(load);
}

static void on_reply(struct sender *sender)
{
    SSL_CTX *tls = sender->load->client_tls;
    if (sender->stage == GREETING)
        send_command(sender, "EHLO app.example.com\r\n", EHLO);
    else if (sender->stage == EHLO && tls && !stream_get_tls_description(sender->stream))
        send_command(sender, "STARTTLS\r\n", STARTTLS);
    else if (sender->stage == EHLO && tls)
        send_command(sender, AUTH_COMMAND, AUTH);
    else if (sender->stage == EHLO || sender->stage == AUTH)
        begin_message(sender);
    else if (sender->stage == MAIL || sender->stage == RCPT)
        sender->stage++;
    else if (sender->stage == DATA)
        send_message(sender);
    else if (sender->stage == TERMINATOR)
        on_accepted(sender);
}

/* A response ends with one line of JSON. */
static void on_http_input(struct sender *sender)
{
    struct buffer *input = sender->input;
    if (!span_contains(buffer_get_span(input), "}\n"))
        return;
    if (!span_has_prefix_ignore_case(buffer_get_span(input), "http/1.1 200"))
        load_fail("error response from the relay: %s", input->data);
    buffer_truncate(input, 0);
    on_accepted(sender);
}

static void on_input(struct sender *sender)
{
    struct buffer *input = sender->input;
    struct span remaining = buffer_get_span(input);
    for (struct span line; load_consume_line(&remaining, &line);) {
        if (line.data[0] > '3')
            load_fail("error reply from the relay: %.*s", (int)line.length, line.data);
        if (line.data[3] == '-')
            continue;
        if (sender->stage == STARTTLS) {
            buffer_truncate(input, 0);
            stream_start_tls(sender->stream, sender->load->client_tls, "localhost");
            return;
        }
        if (sender->stage == QUIT) {
            buffer_truncate(input, 0);
            if (!sender->stream)
                close(sender->descriptor);
            sender->descriptor = -1;
            stream_free(&sender->stream);
            if (sender->load->submitted_count < sender->load->message_count)
                connect_sender(sender);
            return;
        }
        on_reply(sender);
    }
    buffer_consume(input, input->length - remaining.length);
}

static void on_stream_event(struct stream *stream, enum stream_event event, void *context)
{
    const struct sender *sender = context;
    if (event == STREAM_INPUT && sender->load->uses_http)
        on_http_input(context);
    else if (event == STREAM_INPUT)
        on_input(context);
    else if (event == STREAM_SECURED)
        send_command(context, "EHLO app.example.com\r\n", EHLO);
    else if (event == STREAM_DRAINED)
        send_remaining_chunks(context);
    else
        load_fail("connection to the relay was lost: %s", stream_get_error(stream));
}

static void connect_sender(struct sender *sender)
{
    struct sockaddr_storage address;
    int descriptor = load_create_socket(sender->load->relay_port, &address);
    if (connect(descriptor, (struct sockaddr *)&address, sizeof address) != 0)
        load_fail("cannot connect to relay port %" PRId64 ": %s", sender->load->relay_port,
                  strerror(errno));
    sender->stage = GREETING;
    sender->descriptor = descriptor;
    if (sender->load->uses_threads)
        return;
    fcntl(descriptor, F_SETFL, O_NONBLOCK);
    sender->stream = stream_adopt(sender->load->loop, descriptor, on_stream_event, sender);
    sender->input = stream_get_input(sender->stream);
    sender->output = stream_get_output(sender->stream);
    if (sender->load->uses_http)
        begin_message(sender);
}

static void *run_blocking_sender(void *context)
{
    struct sender *sender = context;
    sender->input = NEW(struct buffer);
    sender->output = NEW(struct buffer);
    for (connect_sender(sender); sender->descriptor >= 0; on_input(sender)) {
        ssize_t count = recv(sender->descriptor, buffer_reserve(sender->input, BUFSIZ), BUFSIZ, 0);
        if (count <= 0)
            load_fail("connection to the relay was lost: %s",
                      count ? strerror(errno) : "end of input");
        buffer_advance(sender->input, (size_t)count);
    }
    return nullptr;
}

static void find_placeholders(const char *text)
{
    for (size_t field = 0; field < FIELD_COUNT; field++)
        for (const char *match = text; (match = strstr(match, PLACEHOLDERS[field]));
             match += NUMBER_DIGITS) {
            if (placeholder_count == MAX_PLACEHOLDERS ||
                (size_t)(match - text) + NUMBER_DIGITS > CHUNK_SIZE)
                load_fail("the template may have %zu placeholders, in its first %zu bytes",
                          MAX_PLACEHOLDERS, CHUNK_SIZE);
            placeholders[placeholder_count].offset = (size_t)(match - text);
            placeholders[placeholder_count++].field = field;
        }
}

void senders_start(struct load *load)
{
    static struct sender *senders;
    find_placeholders(buffer_get_string(&load->template));
    senders = memory_allocate((size_t)load->connection_count, sizeof *senders);
    for (struct sender *sender = senders; sender < senders + load->connection_count; sender++) {
        sender->load = load;
        sender->timer = evtimer_new(load->loop->base, send_envelope, sender);
        pthread_t thread;
        if (!load->uses_threads)
            connect_sender(sender);
        else if (pthread_create(&thread, nullptr, run_blocking_sender, sender) != 0)
            load_fail("cannot start a thread for sender %td", sender - senders);
    }
}
