/* The ledger's records as JSON. */
#include "serialize.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/json_scanner.h>
#include <sendonce/base/text.h>

void serialize_state(json_t *object, struct state state)
{
    json_object_set_new(object, "status", json_string(status_to_string(state.status)));
    json_object_set_new(object, "reason", json_string_or_null(reason_to_string(state.reason)));
}

static json_t *describe_hash(const struct digest *hash)
{
    char text[DIGEST_TEXT_SIZE];
    return json_string(digest_format(hash, text));
}

json_t *serialize_approval(struct ledger_reader *reader, const struct approval_record *approval)
{
    json_t *detail = approval->detail ? json_loads(approval->detail, 0, nullptr) : nullptr;
    json_t *recipients = json_object_get(detail, "recipients");
    json_int_t unused = 0;
    for (size_t i = 0; i < json_array_size(recipients); i++)
        unused +=
            approval_is_unused(reader, approval, json_string_value(json_array_get(recipients, i)));
    const char *state = approval->withdrawn_by ? "withdrawn"
                        : detail && !unused    ? "used"
                        : approval->expired    ? "expired"
                                               : "open";

    json_t *object = json_pack("{s:I,s:s}", "approval", (json_int_t)approval->number, "client",
                               approval->client);
    json_object_set_new(object, "hash", describe_hash(&approval->hash));
    json_object_set_new(object, "approver", json_string(approval->approver));
    json_object_set_new(object, "reason", json_string_or_null(json_get_string(detail, "reason")));
    json_object_set_new(object, "created", json_time_or_null(approval->created));
    json_object_set_new(object, "expires", json_time_or_null(approval->expires));
    json_object_set_new(object, "state", json_string(state));
    json_object_set_new(object, "withdrawn_by", json_string_or_null(approval->withdrawn_by));
    json_object_set_new(object, "recipients", recipients ? json_incref(recipients) : json_array());
    json_object_set_new(object, "unused", json_integer(unused));
    json_object_set_new(object, "queued",
                        json_integer(approval_count_queued(reader, approval->number)));
    json_decref(detail);
    return object;
}

struct approval_query {
    struct ledger_reader *reader;
    int64_t number;
    json_t *found;
};

static void match_approval(const struct approval_record *approval, void *context)
{
    struct approval_query *query = context;
    if (approval->number == query->number)
        query->found = serialize_approval(query->reader, approval);
}

json_t *serialize_approval_by_number(struct ledger_reader *reader, int64_t number)
{
    struct approval_query query = {reader, number, nullptr};
    approvals_for_each(reader, nullptr, number + 1, 1, match_approval, &query);
    return query.found;
}

void serialize_event(struct buffer *out, const struct audit_record *event)
{
    char time[CLOCK_TEXT_SIZE];
    buffer_append_string(out, "{\"seq\":");
    buffer_append_number(out, event->seq);
    buffer_append_string(out, ",\"time\":\"");
    buffer_append_string(out, clock_format(event->time, time));
    buffer_append_string(out, "\",\"event\":");
    text_append_json(out, span_from_string(event->name));
    buffer_append_string(out, ",\"id\":");
    if (event->id)
        text_append_json(out, span_from_string(event->id));
    else
        buffer_append_string(out, "null");
    buffer_append_string(out, ",\"actor\":");
    text_append_json(out, span_from_string(event->actor));

    if (!event->detail) {
        buffer_append_string(out, ",\"erased\":true}");
    } else if (!json_scan_object(event->detail, nullptr, 0)) {
        buffer_append_string(out, ",\"malformed\":true,\"detail\":");
        text_append_json(out, span_from_string(event->detail));
        buffer_append_byte(out, '}');
    } else if (strncmp(event->detail, "{\"", 2) == 0) {
        buffer_append_byte(out, ',');
        buffer_append_string(out, event->detail + 1);
    } else {
        buffer_append_byte(out, '}');
    }
}

json_t *serialize_chain_head(const struct chain_head *head)
{
    char hex[2 * DIGEST_SIZE + 1];
    hex_encode(head->chain.bytes, DIGEST_SIZE, hex);
    return json_sprintf("%" PRId64 ":%s", head->seq, hex);
}

bool chain_head_parse(const char *text, struct chain_head *head)
{
    char *colon = nullptr;
    head->seq = strtoll(text, &colon, 10);
    char digest[DIGEST_TEXT_SIZE + 1];
    return isdigit((unsigned char)*text) &&
           snprintf(digest, sizeof digest, "sha256%s", colon) > 0 &&
           digest_parse(span_from_string(digest), &head->chain);
}
