/* Produces the bytes between DATA and the terminator. */
#include "body_stream.h"

#include <sys/param.h>

#include <sendonce/base/array.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>
#include <sendonce/mail/header.h>
#include <sendonce/mail/line_length.h>
#include <sendonce/mail/outbound.h>
#include <sendonce/provider/provider.h>

static constexpr size_t CHUNK_SIZE = (size_t)256 << 10;
/* The output is reserved for one stuffed dot in this many bytes. */
static constexpr size_t STUFFED_DOT_INTERVAL = 64;
static constexpr int KEY_DIGEST_SIZE = 16;

void body_stream_open(struct body_stream *stream, const struct job *job, const char *data_dir,
                      const struct upstream_config *settings,
                      struct reencode_options reencode_options)
{
    *stream = (struct body_stream){
        .job = job,
        .settings = settings,
        .reencode_options = reencode_options,
        .reader = body_reader_open(data_dir, &job->operation->body),
    };
}

static const char *format_attempt_id(const struct job *job, char text[ATTEMPT_ID_SIZE])
{
    return attempt_id_format(job->operation->id, job_get_header_attempt(job), text);
}

/* The key covers everything that the message's bytes depend on, so it never has two payloads. It is
 * the same for a retry to the same recipients, and changes when an operator releases any of them.
 */
static void append_idempotency_key(struct buffer *out, const struct job *job, const char *header)
{
    struct hasher hasher;
    hasher_begin(&hasher);
    for (size_t i = 0; i < job->target_count; i++) {
        size_t position = job->targets[i].position;
        if (!job->targets[i].intended)
            continue;
        hasher_add_number(&hasher, position);
        hasher_add_number(&hasher, (uint64_t)job->operation->recipients[position].releases);
    }
    hasher_add_number(&hasher, (uint64_t)job_get_header_attempt(job));
    hasher_add_number(&hasher, (uint64_t)job->idempotency_scope);
    struct digest group = hasher_end(&hasher);
    char digits[2 * KEY_DIGEST_SIZE + 1];
    hex_encode(group.bytes, KEY_DIGEST_SIZE, digits);
    buffer_format(out, "%s: %s-%s\r\n", header, job->operation->id, digits);
}

enum body_read_result body_stream_read_header(struct body_reader *reader, struct buffer *start,
                                              struct span *header, struct error *error)
{
    for (;;) {
        enum body_read_result result = body_reader_next(reader, start, CHUNK_SIZE, error);
        if ((result != BODY_MORE && result != BODY_COMPLETE) ||
            header_find(buffer_get_span(start), result == BODY_COMPLETE, header))
            return result;
    }
}

static struct span get_bytes_after_header(struct span start, struct span header)
{
    size_t end = header.length ? (size_t)(header.data - start.data) + header.length : 0;
    return (struct span){start.data + end, start.length - end};
}

void body_stream_append_header(struct buffer *out, const struct job *job, struct span start,
                               struct span header, struct span extra)
{
    const struct operation *operation = job->operation;
    char attempt_id[ATTEMPT_ID_SIZE];
    const struct relay_headers relay_headers = {
        .trace = operation->trace,
        .id = operation->id,
        .attempt_id = format_attempt_id(job, attempt_id),
        .sender = operation->sender,
        .created = operation->created,
        .extra = extra,
    };
    outbound_append_header(out, header, get_bytes_after_header(start, header), &relay_headers);
}

/* Sets `options->recipients`, which the caller frees, so that each address in the provider's list
 * is in only one transaction. If the operation's recipients came from the envelope, other listed
 * addresses go with its first recipient. */
static void set_listed_recipients(struct provider_header_options *options, const struct job *job,
                                  struct span header)
{
    struct operation *operation = job->operation;
    if (!operation->header_cache)
        operation->header_cache = json_object();
    operation->cached_header_size = header.length;
    options->cache = operation->header_cache;
    AUTO_FREE bool *is_intended = memory_allocate(operation->recipient_count, sizeof *is_intended);
    for (size_t i = 0; i < job->target_count; i++)
        is_intended[job->targets[i].position] = job->targets[i].intended;
    options->excludes_recipients = !operation->has_header_recipients && is_intended[0];
    ARRAY(const char *) addresses = {};
    for (size_t i = 0; i < operation->recipient_count; i++)
        if (is_intended[i] != options->excludes_recipients)
            array_push(&addresses, operation->recipients[i].address);
    options->recipients = addresses.items;
    options->recipient_count = addresses.count;
}

static void build_header(struct body_stream *stream, struct buffer *out, struct span header)
{
    const struct upstream_config *settings = stream->settings;
    AUTO_BUFFER extra = {};

    char attempt_id[ATTEMPT_ID_SIZE];
    struct provider_header_options options = upstream_get_header_options(settings);
    if (provider_get_for_metadata(options)->echo.lists_recipients)
        set_listed_recipients(&options, stream->job, header);
    provider_append_headers(options, format_attempt_id(stream->job, attempt_id), header, &extra);
    free((void *)options.recipients);
    if (settings->idempotency.header)
        append_idempotency_key(&extra, stream->job, settings->idempotency.header);
    buffer_reserve(out, header.length + 1024);
    body_stream_append_header(out, stream->job, buffer_get_span(&stream->stored), header,
                              buffer_get_span(&extra));
}

/* The message as it would be sent without re-encoding: `header`, then the rest of the stored body.
 */
struct outbound_source {
    struct span header;
    struct body_reader *reader;
    size_t rest_offset;
    enum body_read_result result;
    struct error *error;
};

static bool read_outbound_source(void *context, size_t offset, char *out, size_t length)
{
    struct outbound_source *source = context;
    size_t header_length = source->header.length;
    size_t copied = offset < header_length ? MIN(length, header_length - offset) : 0;
    if (copied)
        memcpy(out, source->header.data + offset, copied);
    if (copied < length && source->result == BODY_MORE)
        source->result = body_reader_peek(
            source->reader, (int64_t)(source->rest_offset + offset + copied - header_length),
            out + copied, length - copied, source->error);
    return source->result == BODY_MORE;
}

/* Creates the reencoder, if the message needs one. Returns BODY_MORE unless reading failed. */
static enum body_read_result plan_reencoding(struct body_stream *stream, struct span header,
                                             size_t rest_offset, struct error *error)
{
    const struct operation *operation = stream->job->operation;
    struct reencode_options options = stream->reencode_options;
    if (!operation->has_long_lines && !options.needs_7bit && !text_has_long_line(header) &&
        (!options.needs_ascii_domains || text_is_ascii(header)))
        return BODY_MORE;
    struct outbound_source context = {header, stream->reader, rest_offset, BODY_MORE, error};
    const struct mail_source source = {
        .size = header.length + (size_t)operation->body.size - rest_offset,
        .read = read_outbound_source,
        .context = &context,
    };
    stream->reencoder = reencoder_new(&source, options);
    return context.result;
}

static void append_output(struct body_stream *stream, struct buffer *out, struct span bytes)
{
    if (stream->reencoder) {
        buffer_truncate(&stream->reencoded, 0);
        reencoder_append(stream->reencoder, &stream->reencoded, bytes);
        bytes = buffer_get_span(&stream->reencoded);
    }
    dot_stuffing_append(&stream->stuffing, out, bytes);
}

/* Reads a chunk into `stream->stored`, and appends it to `out` with the header rewritten and the
 * content re-encoded as necessary. */
static enum body_read_result read_converted_chunk(struct body_stream *stream, struct buffer *out,
                                                  struct error *error)
{
    struct buffer *stored = &stream->stored;
    struct span header = span_from_string(nullptr);
    buffer_truncate(stored, 0);
    enum body_read_result result =
        stream->is_header_done ? body_reader_next(stream->reader, stored, CHUNK_SIZE, error)
                               : body_stream_read_header(stream->reader, stored, &header, error);
    if (result != BODY_MORE && result != BODY_COMPLETE)
        return result;
    struct span rest = get_bytes_after_header(buffer_get_span(stored), header);
    if (!stream->is_header_done) {
        AUTO_BUFFER rewritten = {};
        build_header(stream, &rewritten, header);
        enum body_read_result plan_result = plan_reencoding(stream, buffer_get_span(&rewritten),
                                                            stored->length - rest.length, error);
        if (plan_result != BODY_MORE)
            return plan_result;
        buffer_reserve(out, rewritten.length + rest.length + rest.length / STUFFED_DOT_INTERVAL);
        append_output(stream, out, buffer_get_span(&rewritten));
        stream->is_header_done = true;
    }
    append_output(stream, out, rest);
    return result;
}

static enum body_read_result read_verbatim_chunk(struct body_stream *stream, struct buffer *out,
                                                 struct error *error)
{
    size_t start = out->length;
    enum body_read_result result = body_reader_next(stream->reader, out, CHUNK_SIZE, error);
    if (result == BODY_MORE || result == BODY_COMPLETE)
        dot_stuffing_apply(&stream->stuffing, out, start, &stream->stored);
    else
        buffer_truncate(out, start);
    return result;
}

enum body_read_result body_stream_read_chunk(struct body_stream *stream, struct buffer *out,
                                             struct error *error)
{
    enum body_read_result result = stream->is_header_done && !stream->reencoder
                                       ? read_verbatim_chunk(stream, out, error)
                                       : read_converted_chunk(stream, out, error);
    if (result == BODY_COMPLETE)
        dot_stuffing_end(&stream->stuffing, out);
    return result;
}

void body_stream_close(struct body_stream *stream)
{
    if (stream->reader)
        body_reader_close(&stream->reader);
    buffer_destroy(&stream->stored);
    buffer_destroy(&stream->reencoded);
    reencoder_free(&stream->reencoder);
}
