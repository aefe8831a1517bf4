/* Stores a submission as a new operation, and logs it. */
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>

#include "../audit/append.h"
#include "../ledger_state.h"
#include "../operation/body.h"
#include "../operation/digests.h"
#include "../operation/rows.h"
#include "../operation/save.h"
#include "../queue/enqueue.h"
#include "../review/approval.h"
#include "context.h"

static void insert_recipient(struct submit_context *context, const struct recipient_result *result,
                             char *address, char *dsn)
{
    static const enum status statuses[] = {
        [DEDUP_QUEUE] = STATUS_QUEUED,
        [DEDUP_HOLD] = STATUS_HELD,
        [DEDUP_REJECT] = STATUS_REJECTED,
    };
    struct batch *batch = context->query.batch;
    struct operation *operation = &context->operation;
    size_t position = operation->recipient_count++;
    struct recipient *recipient = &operation->recipients[position];
    recipient->address = address;
    recipient->dsn = dsn;
    recipient->changed = batch_get_time(batch);
    recipient->state = (struct state){statuses[result->dedup.action], result->dedup.reason};
    recipient->stored = (struct state){STATUS_QUEUED, REASON_NONE};
    if (recipient->state.status == STATUS_QUEUED && result->approval)
        recipient->approval = approval_use(batch, result->content_digest, result->approval);
    else if (recipient->state.status == STATUS_QUEUED && result->dedup.relation == RELATION_FAILURE)
        recipient->approval = result->original.approval;
    operation->lookalike |=
        result->dedup.relation == RELATION_LOOKALIKE || result->dedup.relation == RELATION_SIMILAR;

    db_write(
        batch_get_db(batch),
        DB_BULK
        "INSERT INTO recipients (operation, position, address, name_mark, content_mark,"
        " status, reason, changed, approval, note, reuses_id, counter_mark, counted_until, dsn)"
        " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
        DB_NUMBER(operation->number), DB_NUMBER(position), DB_TEXT(address),
        DB_OPTIONAL(result->identity_digest), DB_OPTIONAL(result->template_digest),
        DB_TEXT(status_to_string(recipient->state.status)),
        DB_TEXT(reason_to_string(recipient->state.reason)), DB_NUMBER(recipient->changed),
        DB_NUMBER(recipient->approval),
        DB_TEXT(recipient->state.reason == REASON_LOOKALIKE ? result->dedup.cause : nullptr),
        DB_NUMBER(result->dedup.reuses_id), DB_OPTIONAL(result->counter_digest),
        DB_OPTIONAL(result->counted_until), DB_TEXT(dsn));
    recipient_update_indexes(batch, operation, position);
    recipient->stored = recipient->state;
    if (recipient->state.reason == REASON_LOOKALIKE)
        recipient_add_lookalike_candidate(batch, result->original.operation,
                                          result->original.position);
}

/* Returns nullptr for an empty buffer. */
static struct db_value make_optional_blob(const struct buffer *buffer)
{
    return DB_BLOB(buffer->length ? buffer->data : nullptr, buffer->length);
}

static void insert_operation(struct submit_context *context)
{
    struct batch *batch = context->query.batch;
    const struct submission *submission = context->submission;
    const struct operation *operation = &context->operation;
    const struct body *body = &submission->body;
    const struct mail_digests *digests = submission->digests;
    const struct content_hashes *hashes = &context->query.hashes;
    bool has_own_template = !digest_equal(&hashes->template_hash, &hashes->content);
    AUTO_BUFFER header_digests = {};
    AUTO_BUFFER fingerprint_digests = {};
    append_short_digests(batch->reader, buffer_get_span(&digests->header_digests), &header_digests);
    append_short_digests(batch->reader, buffer_get_span(&digests->fingerprint),
                         &fingerprint_digests);
    db_write(
        batch_get_db(batch),
        DB_BULK
        "INSERT INTO operations (number, id, created, client, upstream, sender, subject,"
        " message_id, key, key_mark, trace, hash, header_digests, ignored, eight_bit, utf8,"
        " lookalike, original, size, checksum, file, template_hash, fingerprint_hash,"
        " fingerprint_digests, attachments, recipient_count, dsn, long_lines, header_recipients,"
        " format) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17,"
        " ?18, ?19, ?20, ?21, ?22, ?23, ?24, ?25, ?26, ?27, ?28, ?29, 3)",
        DB_NUMBER(operation->number), DB_TEXT(operation->id), DB_NUMBER(operation->created),
        DB_TEXT(operation->client), DB_TEXT(operation->upstream), DB_TEXT(operation->sender),
        DB_TEXT(operation->subject), DB_TEXT(operation->message_id), DB_TEXT(operation->key),
        DB_OPTIONAL(context->key_digest), DB_TEXT(operation->trace),
        DB_BLOB(hashes->content.bytes, DIGEST_SIZE), make_optional_blob(&header_digests),
        DB_TEXT(submission->policy->ignore_headers), DB_NUMBER(operation->eight_bit),
        DB_NUMBER(operation->utf8), DB_NUMBER(operation->lookalike),
        DB_OPTIONAL(operation->original), DB_NUMBER(body->size), DB_NUMBER(body->checksum),
        DB_TEXT(body->file[0] ? body->file : nullptr),
        DB_BLOB(has_own_template ? hashes->template_hash.bytes : nullptr, DIGEST_SIZE),
        DB_BLOB(digests->fingerprint.length ? hashes->fingerprint.bytes : nullptr, DIGEST_SIZE),
        make_optional_blob(&fingerprint_digests), make_optional_blob(&digests->attachments),
        DB_NUMBER(operation->recipient_count), DB_TEXT(operation->dsn),
        DB_NUMBER(operation->has_long_lines), DB_NUMBER(operation->has_header_recipients));
    body_store(batch, operation->number, body, buffer_get_span(&submission->compressed_body));
    ignore_lists_add(batch, submission->client, submission->policy->ignore_headers);
}

static void write_recipients(struct buffer *detail, const struct operation *operation)
{
    json_write_open(detail, "recipients", '[');
    for (size_t i = 0; i < operation->recipient_count; i++) {
        const struct recipient *recipient = &operation->recipients[i];
        json_write_open(detail, nullptr, '{');
        json_write_string(detail, "address", recipient->address);
        json_write_string(detail, "status", status_to_string(recipient->state.status));
        if (recipient->state.reason)
            json_write_string(detail, "reason", reason_to_string(recipient->state.reason));
        if (recipient->approval)
            json_write_integer(detail, "approval", recipient->approval);
        json_write_close(detail, '}');
    }
    json_write_close(detail, ']');
}

/* Returns the rule behind the leading result, or else behind any stored recipient's, or 0. */
static int64_t find_logged_rule(const struct submit_context *context)
{
    int64_t rule = submit_get_rule(context->leading);
    for (size_t i = 0; !rule && i < context->submission->recipient_count; i++)
        if (context->results[i].dedup.action != DEDUP_SUPPRESS)
            rule = submit_get_rule(&context->results[i]);
    return rule;
}

static void log_submission(struct submit_context *context)
{
    struct batch *batch = context->query.batch;
    const struct submission *submission = context->submission;
    const struct operation *operation = &context->operation;
    char hash[DIGEST_TEXT_SIZE];
    struct buffer *detail = audit_begin_event(
        batch, audit_event_from_status(operation_get_stored_state(operation).status), operation,
        context->actor);
    if (submission->reason)
        audit_add_logged_field(batch, "reason", reason_to_string(submission->reason));
    if (submission->original[0])
        audit_add_logged_field(batch, "original", submission->original);
    audit_add_logged_integer(batch, "rule", find_logged_rule(context));
    if (operation->lookalike)
        json_write_boolean(detail, "lookalike", true);
    if (context->leading->original.is_regenerated)
        json_write_boolean(detail, "regenerated", true);
    if (context->leading->dedup.cause)
        json_write_string(detail, "cause", context->leading->dedup.cause);
    if (submission->reason == REASON_MISMATCH)
        json_write_string(detail, "approved_hash", submission->approved_hash);
    else if (submission->differences[0])
        json_write_string(detail, "differences", submission->differences);
    json_write_string(detail, "from", submission->sender);
    json_write_string(detail, "subject", submission->subject);
    json_write_string(detail, "message_id", submission->message_id);
    json_write_string(detail, "key", submission->key);
    json_write_string(detail, "hash", digest_format(&context->query.hashes.content, hash));
    json_write_integer(detail, "size", submission->body.size);
    json_write_string(detail, "peer", submission->peer);
    write_recipients(detail, operation);
    if (submission->envelope_recipient_count) {
        json_write_open(detail, "envelope_recipients", '[');
        for (size_t i = 0; i < submission->envelope_recipient_count; i++)
            json_write_string(detail, nullptr, submission->envelope_recipients[i]);
        json_write_close(detail, ']');
    }
    audit_end_event(batch);
}

/* Returns the operation, without recipients. It borrows the submission's strings and body. */
static struct operation describe_operation(const struct submit_context *context, int64_t number)
{
    const struct submission *submission = context->submission;
    return (struct operation){
        .number = number,
        .created = context->query.batch->reader->metadata.wall,
        .client = (char *)submission->client,
        .upstream = (char *)submission->upstream,
        .sender = (char *)submission->sender,
        .subject = (char *)submission->subject,
        .message_id = (char *)submission->message_id,
        .key = (char *)submission->key,
        .trace = (char *)submission->trace,
        .dsn = (char *)submission->dsn,
        .hash = context->query.hashes.content,
        .eight_bit = submission->eight_bit,
        .utf8 = submission->utf8,
        .has_long_lines = submission->has_long_lines,
        .has_header_recipients = submission->envelope_recipient_count > 0,
        .original = context->leading->original.operation,
        .body = submission->body,
    };
}

void submit_store_operation(struct submit_context *context)
{
    struct batch *batch = context->query.batch;
    struct submission *submission = context->submission;
    struct operation *operation = &context->operation;
    *operation = describe_operation(context, ++batch->reader->metadata.operation);
    operation->recipients =
        memory_allocate(submission->recipient_count, sizeof *operation->recipients);
    id_generate(batch->reader->id_permutation_key, operation->number, operation->id);
    memcpy(submission->id, operation->id, ID_SIZE);

    bool queued = false;
    for (size_t i = 0; i < submission->recipient_count; i++) {
        queued |= context->results[i].dedup.action == DEDUP_QUEUE;
        if (context->results[i].dedup.action != DEDUP_SUPPRESS)
            insert_recipient(context, &context->results[i], submission->recipients[i],
                             submission->recipient_dsn ? submission->recipient_dsn[i] : nullptr);
    }
    operation->submitted_count = operation->recipient_count;
    operation_read_end(operation);
    insert_operation(context);
    batch_adjust_count(batch, operation->client, operation->counted, 1);
    log_submission(context);

    if (queued)
        queue_add_operation(batch, operation);
    else
        free(operation->recipients);
    if (queued && submission->awaits_ack) {
        submission->ack_id = operation->number;
        ack_open(batch->ledger, operation->number);
    }
}
