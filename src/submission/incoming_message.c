/* Receives a message in bounded memory, and submits it. The event loop fills one buffer while a
 * worker writes the other to the body file. */
#include <sendonce/submission/incoming_message.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>
#include <sendonce/ledger/disconnect.h>
#include <sendonce/mail/file_prefix.h>
#include <sendonce/mail/line_endings.h>
#include <sendonce/mail/line_length.h>

#include "validate.h"

/* This many pending bytes are passed to a worker, or start backpressure if it is busy. A shorter
 * message is hashed from memory. */
static constexpr size_t MAX_PENDING_SIZE = (size_t)256 << 10;

enum incoming_state {
    INCOMING_RECEIVING,
    INCOMING_BLOCKED,  /* The front end is waiting for `on_drained`. */
    INCOMING_COMPLETE, /* All content has been appended. */
    INCOMING_SUBMITTED,
    INCOMING_FREED, /* Freed by the front end, but a worker or a body file may remain. */
};

struct incoming_message {
    struct submitter *submitter;
    const struct incoming_message_handlers *handlers;
    void *context;
    enum incoming_state state;
    struct line_ending_state line_endings;
    struct buffer pending;
    struct submit_envelope envelope;
    bool uses_worker;
    bool has_mbox_line;
    bool is_disconnected;
    struct disconnect_request disconnect;
    int request_count;   /* Ledger requests in flight. */
    bool is_worker_busy; /* While true, a worker owns the members below. */

    struct work_item work_item;
    struct buffer writing;
    struct body_writer *writer;
    size_t file_size;
    struct line_length_scanner line_lengths;
    bool has_failed; /* `result` has the cause. */
    struct submit_result result;
    struct parsed_message parsed;
    struct submission submission;
};

static void release_message(struct incoming_message *message)
{
    struct submitter *submitter = message->submitter;
    buffer_destroy(&message->pending);
    buffer_destroy(&message->writing);
    parsed_message_destroy(&message->parsed);
    free(message->submission.body.bytes);
    buffer_destroy(&message->submission.compressed_body);
    free(message);
    submitter_end_work(submitter);
}

static void copy_ledger_result(struct incoming_message *message)
{
    static const enum submit_status statuses[] = {
        [SUBMISSION_DUPLICATE] = SUBMIT_DUPLICATE,
        [SUBMISSION_QUEUED] = SUBMIT_QUEUED,
        [SUBMISSION_HELD] = SUBMIT_HELD,
        [SUBMISSION_REJECTED] = SUBMIT_REJECTED,
    };
    const struct submission *submission = &message->submission;
    struct submit_result *result = &message->result;
    if (!submission->request.committed) {
        result->status = SUBMIT_COMMIT_FAILED;
        return;
    }
    result->status = statuses[submission->result];
    result->reason = submission->reason;
    result->has_key = submission->key != nullptr;
    result->ack_id = message->disconnect.request.committed ? 0 : submission->ack_id;
    memcpy(result->id, submission->id, sizeof result->id);
    memcpy(result->original, submission->original, sizeof result->original);
    result->original_state = submission->original_state;
    result->original_changed = submission->original_changed;
    memcpy(result->differences, submission->differences, sizeof result->differences);
}

static void complete_request(struct incoming_message *message)
{
    if (--message->request_count)
        return;
    if (!message->has_failed)
        copy_ledger_result(message);
    message->handlers->on_result(message->context, &message->result);
}

static void on_submitted(struct task *task)
{
    complete_request(CONTAINER_OF(task, struct incoming_message, submission.request.done));
}

static void on_disconnect_recorded(struct task *task)
{
    complete_request(CONTAINER_OF(task, struct incoming_message, disconnect.request.done));
}

static void prepare_request(struct incoming_message *message, struct ledger_request *request,
                            void (*done)(struct task *task))
{
    request->done.run = done;
    request->reply_to = message->submitter->loop->task_queue;
    message->request_count++;
}

/* Posts the disconnect request at most once, and only after the submission. */
static void post_disconnect(struct incoming_message *message)
{
    if (!message->is_disconnected || message->state != INCOMING_SUBMITTED ||
        message->disconnect.submission)
        return;
    message->disconnect.submission = &message->submission;
    prepare_request(message, &message->disconnect.request, on_disconnect_recorded);
    ledger_record_disconnect(message->submitter->ledger, &message->disconnect);
}

/* Posts a validated message to the ledger, or schedules `on_result` if it has failed. */
static void post_submission(struct incoming_message *message)
{
    const struct submit_envelope *envelope = &message->envelope;
    const struct mail_summary *summary = &message->parsed.summary;
    struct submission *submission = &message->submission;
    prepare_request(message, &submission->request, on_submitted);
    if (message->has_failed) {
        task_queue_post(submission->request.reply_to, &submission->request.done);
        return;
    }
    submission->client = envelope->client->name;
    submission->policy = &envelope->client->policy;
    submission->sender = envelope->sender;
    submission->upstream =
        config_select_upstream(envelope->config, envelope->client, envelope->sender)->name;
    submission->peer = envelope->peer;
    submission->trace = envelope->trace;
    submission->recipients = envelope->recipients;
    submission->recipient_count = envelope->recipient_count;
    submission->subject = summary->subject;
    submission->message_id = summary->message_id;
    submission->key = summary->key;
    submission->approved_hash = summary->approved_hash;
    submission->is_cron_output = summary->is_cron_output;
    submission->digests = &message->parsed.digests;
    if (message->parsed.unrepaired.digests.header_digests.length)
        submission->unrepaired = &message->parsed.unrepaired;
    submission->received_values = buffer_get_span(&message->parsed.received_values);
    submission->utf8 = summary->utf8_header && envelope->requests_utf8;
    submission->dsn = envelope->dsn;
    submission->recipient_dsn = envelope->recipient_dsn;
    submission->has_long_lines = message->line_lengths.has_long_line;
    submission->awaits_ack = envelope->reports_ack;
    header_recipients_apply(&message->parsed.header_recipients, submission);
    message->state = INCOMING_SUBMITTED;
    ledger_submit(message->submitter->ledger, submission);
    post_disconnect(message);
}

/* Ignores a byte order mark, which is not sent upstream. */
static bool is_first_chunk_eight_bit(struct span chunk)
{
    return !text_is_ascii(span_suffix(chunk, file_prefix_get_length(chunk)));
}

static void validate_source(struct incoming_message *message, const struct mail_source *source)
{
    message->has_failed =
        !validate_message(source, &message->envelope, &message->parsed, &message->result);
}

/* Validates a message that is stored in a row, and takes over its `bytes`. */
static void finish_inline_body(struct incoming_message *message, struct buffer *bytes)
{
    struct span content = buffer_get_span(bytes);
    validate_source(message, &(struct mail_source){.size = content.length, .bytes = content.data});
    message->submission.eight_bit = is_first_chunk_eight_bit(content);
    line_length_scan(&message->line_lengths, content);
    body_from_buffer(&message->submission.body, bytes);
}

/* Functions that run on a worker. */

/* The caller has set `result.error`. */
static void fail_write(struct incoming_message *message)
{
    message->has_failed = true;
    message->result.status = SUBMIT_WRITE_FAILED;
    body_writer_abort(&message->writer);
}

static void write_chunk(struct work_item *work_item)
{
    struct incoming_message *message = CONTAINER_OF(work_item, struct incoming_message, work_item);
    struct span chunk = buffer_get_span(&message->writing);
    struct error *error = &message->result.error;
    if (message->has_failed)
        return;
    if (!message->writer)
        message->writer = body_writer_open(message->submitter->ledger, error);
    if (!message->writer || !body_writer_append(message->writer, chunk, error))
        fail_write(message);
    if (!message->submission.eight_bit)
        message->submission.eight_bit =
            message->file_size ? !text_is_ascii(chunk) : is_first_chunk_eight_bit(chunk);
    line_length_scan(&message->line_lengths, chunk);
    message->file_size += chunk.length;
}

static bool read_body_file(void *writer, size_t offset, char *out, size_t length)
{
    return pread(body_writer_get_descriptor(writer), out, length, (off_t)offset) == (ssize_t)length;
}

/* Replaces the content of `out` with the chunk of `spool` at `offset`. */
static bool read_spool_chunk(struct body_writer *spool, size_t spool_size, size_t offset,
                             struct buffer *out, struct error *error)
{
    size_t length = spool_size - offset < REPAIR_LOOKAHEAD ? spool_size - offset : REPAIR_LOOKAHEAD;
    buffer_truncate(out, 0);
    if (!read_body_file(spool, offset, buffer_reserve(out, length), length))
        return error_set(error, "cannot read the body file: %s", strerror(errno));
    buffer_advance(out, length);
    return true;
}

/* Hashes the body file with each bare CR as a line ending. The hash needs random access, so that
 * form is written to a temporary file. */
static bool hash_unrepaired_file(struct incoming_message *message)
{
    struct error *error = &message->result.error;
    struct body_writer *copy = body_writer_open(message->submitter->ledger, error);
    struct mail_source source = {.read = read_body_file, .context = copy};
    struct line_ending_state line_endings = {};
    AUTO_BUFFER chunk = {};
    AUTO_BUFFER start = {};
    AUTO_BUFFER later = {};
    bool is_written = copy != nullptr;
    for (size_t offset = 0; is_written && offset < message->file_size; offset += chunk.length) {
        struct buffer *converted = offset ? &later : &start;
        is_written = read_spool_chunk(message->writer, message->file_size, offset, &chunk, error);
        buffer_truncate(converted, 0);
        line_endings_append(&line_endings, converted, buffer_get_span(&chunk));
        is_written = is_written && body_writer_append(copy, buffer_get_span(converted), error);
        source.size += converted->length;
    }
    bool is_hashed =
        is_written &&
        (unrepaired_message_read(&message->parsed.unrepaired, &source, buffer_get_span(&start)) ||
         error_set(error, "cannot read the body file: %s", strerror(errno)));
    body_writer_abort(&copy);
    return is_hashed;
}

/* Replaces the body file with its repaired form. */
static void repair_file(struct incoming_message *message)
{
    if (!hash_unrepaired_file(message)) {
        fail_write(message);
        return;
    }
    struct body_writer *spool = message->writer;
    size_t spool_size = message->file_size;
    message->writer = nullptr;
    message->file_size = 0;
    message->submission.eight_bit = false;
    message->line_lengths = (struct line_length_scanner){};
    struct repair_state state = {};
    AUTO_BUFFER chunk = {};
    for (size_t offset = 0; !message->has_failed && offset < spool_size; offset += chunk.length) {
        if (!read_spool_chunk(spool, spool_size, offset, &chunk, &message->result.error))
            fail_write(message);
        buffer_truncate(&message->writing, 0);
        repair_append(&state, &message->writing, buffer_get_span(&chunk));
        write_chunk(&message->work_item);
    }
    body_writer_abort(&spool);
}

static void finish_large_body(struct work_item *work_item)
{
    struct incoming_message *message = CONTAINER_OF(work_item, struct incoming_message, work_item);
    bool needs_repair = message->has_mbox_line || message->line_endings.has_bare_cr;
    bool is_in_memory = !message->file_size && !needs_repair;
    /* A row shares the ledger's group commit, whereas a file needs two syncs of its own. */
    if (is_in_memory &&
        body_compress(buffer_get_span(&message->writing), &message->submission.compressed_body)) {
        finish_inline_body(message, &message->writing);
        return;
    }
    write_chunk(work_item);
    if (needs_repair && !message->has_failed)
        repair_file(message);
    if (!message->has_failed) {
        body_writer_start_sync(message->writer);
        validate_source(message, &(struct mail_source){
                                     .size = message->file_size,
                                     .bytes = is_in_memory ? message->writing.data : nullptr,
                                     .read = read_body_file,
                                     .context = message->writer,
                                 });
    }
    buffer_destroy(&message->writing);
    if (message->has_failed)
        body_writer_abort(&message->writer);
    else if (!body_writer_finish(&message->writer, &message->submission.body,
                                 &message->result.error))
        fail_write(message);
}

static void remove_file(struct work_item *work_item)
{
    body_writer_abort(&CONTAINER_OF(work_item, struct incoming_message, work_item)->writer);
}

/* Functions that run on the event loop. */

static void on_work_done(struct task *task);

/* Swaps the two buffers, and runs `work` on the file pool. */
static void start_work(struct incoming_message *message, void (*work)(struct work_item *work_item))
{
    struct loop *loop = message->submitter->loop;
    if (!message->uses_worker)
        message->has_mbox_line = repair_has_mbox_line(buffer_get_span(&message->pending));
    struct buffer written = message->writing;
    message->writing = message->pending;
    message->pending = written;
    buffer_truncate(&message->pending, 0);
    message->uses_worker = message->is_worker_busy = true;
    loop_offload(loop, loop->file_pool, &message->work_item, work, on_work_done);
}

static void advance_message(struct incoming_message *message)
{
    if (message->is_worker_busy)
        return;
    if (message->state == INCOMING_FREED && !message->writer)
        release_message(message);
    else if (message->state == INCOMING_FREED)
        start_work(message, remove_file);
    else if (message->state == INCOMING_COMPLETE)
        start_work(message, finish_large_body);
}

static void on_work_done(struct task *task)
{
    struct incoming_message *message = CONTAINER_OF(task, struct incoming_message, work_item.done);
    message->is_worker_busy = false;
    if (message->work_item.work == finish_large_body) {
        post_submission(message);
    } else if (message->state == INCOMING_BLOCKED) {
        message->state = INCOMING_RECEIVING;
        start_work(message, write_chunk);
        message->handlers->on_drained(message->context);
    } else {
        advance_message(message);
    }
}

struct incoming_message *incoming_message_new(struct submitter *submitter,
                                              const struct incoming_message_handlers *handlers,
                                              void *context)
{
    struct incoming_message *message = NEW(struct incoming_message);
    message->submitter = submitter;
    message->handlers = handlers;
    message->context = context;
    message->line_endings.keeps_bare_cr = true;
    submitter_begin_work(submitter);
    return message;
}

enum append_result incoming_message_append(struct incoming_message *message, struct span chunk)
{
    line_endings_append(&message->line_endings, &message->pending, chunk);
    if (message->pending.length >= MAX_PENDING_SIZE && message->is_worker_busy)
        message->state = INCOMING_BLOCKED;
    else if (message->pending.length >= MAX_PENDING_SIZE)
        start_work(message, write_chunk);
    return message->state == INCOMING_BLOCKED ? APPEND_WAIT : APPEND_CONTINUE;
}

void incoming_message_submit(struct incoming_message *message,
                             const struct submit_envelope *envelope)
{
    message->envelope = *envelope;
    message->state = INCOMING_COMPLETE;
    line_endings_finish(&message->line_endings, &message->pending);
    if (message->uses_worker || message->pending.length > BODY_INLINE_LIMIT ||
        message->line_endings.has_bare_cr ||
        repair_has_mbox_line(buffer_get_span(&message->pending))) {
        advance_message(message);
        return;
    }
    finish_inline_body(message, &message->pending);
    post_submission(message);
}

void incoming_message_report_disconnect(struct incoming_message *message)
{
    message->is_disconnected = true;
    post_disconnect(message);
}

void incoming_message_free(struct incoming_message **message)
{
    if (!*message)
        return;
    (*message)->state = INCOMING_FREED;
    advance_message(*message);
    *message = nullptr;
}
