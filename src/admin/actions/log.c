/* Reading the audit log, and checking its chain. */
#include <string.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/json_scanner.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>
#include <sendonce/ledger/audit_event.h>

#include "../actions.h"
#include "../audit/event_recipients.h"
#include "../audit/related_events.h"
#include "../serialize.h"

static constexpr int64_t QUICK_STEPS = 48;
static constexpr size_t MAX_BYTES_PER_STEP = (size_t)1 << 20;
#define CSV_HEADING "seq,time,event,id,actor,detail,reason,reply\r\n"

struct audit_page {
    struct ledger_reader *reader;
    const char *to; /* A recipient filter, or nullptr. */
    bool csv;
    bool only_counts;
    int64_t left;
    int64_t count;
    int64_t last;        /* The seq of the last event taken. */
    bool more;           /* There is an event past the limit. */
    struct buffer lines; /* Each ends with a line feed. */
};

/* Appends a cell with the text of `value`, if that is a JSON string. */
static void append_string_cell(struct buffer *out, struct span value)
{
    buffer_append_byte(out, ',');
    if (!value.length || value.data[0] != '"')
        return;
    if (!memchr(value.data, '\\', value.length)) {
        text_append_csv(out, span_slice(value, 1, value.length - 1));
        return;
    }
    json_auto_t *string =
        json_loadb(value.data, value.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, nullptr);
    text_append_csv(out, (struct span){json_string_value(string), json_string_length(string)});
}

static void append_csv(struct buffer *out, const struct audit_record *event)
{
    char time[CLOCK_TEXT_SIZE];
    buffer_append_number(out, event->seq);
    buffer_append_byte(out, ',');
    buffer_append_string(out, clock_format(event->time, time));
    const char *cells[] = {event->name, event->id, event->actor};
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        buffer_append_byte(out, ',');
        text_append_csv(out, span_from_string(cells[i]));
    }
    struct json_member members[] = {{.name = "reason"}, {.name = "reply"}};
    bool is_valid = event->detail && json_scan_object(event->detail, members, COUNT_OF(members));
    buffer_append_byte(out, ',');
    (is_valid ? text_append_csv_json : text_append_csv)(out, span_from_string(event->detail));
    for (size_t i = 0; i < COUNT_OF(members); i++)
        append_string_cell(out, members[i].value);
    buffer_append_byte(out, '\r');
}

static bool append_event(const struct audit_record *event, void *context)
{
    struct audit_page *page = context;
    if (page->to && !event_matches_recipient(page->reader, event, page->to))
        return true;
    page->more = !page->left;
    if (page->more)
        return false;
    page->left--;
    page->count++;
    page->last = event->seq;
    if (page->only_counts)
        return true;
    (page->csv ? append_csv : serialize_event)(&page->lines, event);
    buffer_append_byte(&page->lines, '\n');
    return page->lines.length < MAX_BYTES_PER_STEP;
}

static const char *get_event_choice(size_t index)
{
    return index < AUDIT_EVENT_COUNT ? audit_event_to_string((enum audit_event)index) : nullptr;
}

static void reject_event_name(struct admin_call *call, const char *name)
{
    struct spelling_suggestion nearest = {.input = name};
    for (size_t i = 0; get_event_choice(i); i++)
        suggestion_add_candidate(&nearest, get_event_choice(i));
    if (nearest.name)
        call_reject_arguments(call, "no event is named \"%s\"; did you mean \"%s\"?", name,
                              nearest.name);
    else
        call_reject_arguments(call, "no event is named \"%s\"", name);
}

/* Rejects an unknown name, which would silently omit events from an export. */
static const char *read_event_names(struct admin_call *call)
{
    const char *list = call_get_string(call, "event");
    AUTO_FREE char *names = string_copy(list ? list : "");
    char *rest = nullptr;
    char *name = strtok_r(names, ", ", &rest);
    if (list && !name)
        reject_event_name(call, list);
    for (; name; name = strtok_r(nullptr, ", ", &rest))
        if (audit_event_parse(name) == AUDIT_EVENT_COUNT)
            reject_event_name(call, name);
    return list;
}

/* The cursor borrows `related`, which the caller destroys. */
static enum admin_result open_cursor(struct admin_call *call, struct seq_list *related,
                                     struct audit_cursor **audit_cursor)
{
    int64_t now = clock_wall_ms();
    const char *id = call_get_string(call, "id");
    struct audit_filter filter = {
        .names = read_event_names(call),
        .actor = call_get_string(call, "actor"),
        .client = call_get_string(call, "client"),
        .recipient_hint = call_get_string(call, "to"),
        .since = call_get_time(call, "since", now),
        .until = call_get_time(call, "until", now),
        .after = call_get_integer(call, "after", 0),
        .before = call_get_integer(call, "before", 0),
        .newest_first = call_get_boolean(call, "newest"),
    };
    if (call->invalid || (id && filter.client && !call->client))
        return call_reject_arguments(call, "give an id or a client, not both");

    reader_begin(call->reader);
    struct operation *operation = id ? call_load_operation(call, id) : nullptr;
    filter.operation = operation ? operation->number : 0;
    if (operation)
        operation_find_related_events(call->reader, operation, related);
    filter.related = *related;
    operation_free(&operation);
    *audit_cursor = audit_open(call->reader, &filter);
    return call_end_read(call, id && !filter.operation ? ADMIN_NOT_FOUND : ADMIN_DONE);
}

static enum admin_result run_log(struct admin_call *call)
{
    int64_t limit = call_get_integer(call, "limit", DEFAULT_LIST_LIMIT);
    int64_t steps = call_get_boolean(call, "quick") ? QUICK_STEPS : INT64_MAX;
    struct audit_page page = {.reader = call->reader,
                              .to = call_get_string(call, "to"),
                              .csv = call_get_boolean(call, "csv"),
                              .only_counts = call_get_boolean(call, "count")};
    page.left = limit && !page.only_counts ? limit : INT64_MAX;
    struct seq_list related = {};
    struct audit_cursor *audit_cursor = nullptr;
    enum admin_result result = open_cursor(call, &related, &audit_cursor);
    int64_t head = call->reader->metadata.seq;
    if (page.csv && !call_get_boolean(call, "continued"))
        buffer_append_string(&page.lines, CSV_HEADING);

    bool more = true;
    while (result == ADMIN_DONE && more && !page.more && steps--) {
        reader_begin(call->reader);
        more = audit_step(audit_cursor, append_event, &page);
        if (!reader_end(call->reader, &call->error) ||
            !call_yield_lines(call, &page.lines, page.csv) ||
            !call_report_progress(call, page.count, 0))
            result = ADMIN_FAILED;
    }
    if (result == ADMIN_DONE) {
        json_t *cursor = page.more ? json_integer(page.last)
                         : more    ? json_integer(audit_get_position(audit_cursor))
                                   : json_null();
        call->summary = json_pack("{s:o,s:I,s:I}", "cursor", cursor, "head", (json_int_t)head,
                                  "count", (json_int_t)page.count);
    }
    audit_close(&audit_cursor);
    array_destroy(&related);
    buffer_destroy(&page.lines);
    return result;
}

static json_t *serialize_chain_error(const struct verification *verification)
{
    static const char *const kinds[] = {
        [CHAIN_EDITED] = "edited",       [CHAIN_REMOVED] = "removed",
        [CHAIN_REORDERED] = "reordered", [CHAIN_TRUNCATED] = "truncated",
        [CHAIN_REWRITTEN] = "rewritten", [CHAIN_PRUNED] = "pruned",
    };
    if (!verification->status)
        return json_null();
    return json_pack("{s:I,s:s,s:s}", "seq", (json_int_t)verification->failed_seq, "kind",
                     kinds[verification->status], "text", verification->error.text);
}

static enum admin_result run_verify(struct admin_call *call)
{
    const char *text = call_get_string(call, "head");
    struct chain_head saved_head;
    if (call->invalid || (text && !chain_head_parse(text, &saved_head)))
        return call_reject_parameter(
            call, "head", "must be as `verify` printed it: a number, a colon and 64 hex digits");
    struct verification verification = {.saved_head = text ? &saved_head : nullptr,
                                        .progress = call_forward_progress,
                                        .context = call};
    if (!audit_verify(call->reader, &verification, &call->error))
        return ADMIN_FAILED;

    json_t *object = json_pack("{s:b,s:b}", "ok", !verification.status, "intact",
                               !verification.status || verification.status == CHAIN_PRUNED);
    json_object_set_new(object, "events", json_integer(verification.checked));
    json_object_set_new(object, "erased", json_integer(verification.erased));
    json_object_set_new(object, "pruned", json_integer(verification.pruned));
    json_object_set_new(object, "seq", json_integer(verification.head.seq));
    json_object_set_new(object, "head", serialize_chain_head(&verification.head));
    json_object_set_new(object, "problem", serialize_chain_error(&verification));
    return call_finish(call, object);
}

static const struct action_parameter log_parameters[] = {
    {"id", .type = PARAMETER_STRING, .value_name = "ID",
     .help = "Only one operation's events, approvals and pauses"},
    {"event", .type = PARAMETER_STRING, .get_choice = get_event_choice, .value_name = "NAMES",
     .help = "Only these events, such as held,released"},
    {"actor", .type = PARAMETER_STRING, .value_name = "ACTOR",
     .help = "Only this actor's, such as user:ana or token:ops"},
    {"client", .type = PARAMETER_STRING, .value_name = "NAME",
     .help = "Only those about this client or its mail"},
    {"to", .type = PARAMETER_STRING, .value_name = "ADDR",
     .help = "Only those about this recipient or @domain"},
    {"since", .type = PARAMETER_TIME, .value_name = "TIME",
     .help = "Since: 2h, 2027-01-31 or 2027-01-31T09:30Z"},
    {"until", .type = PARAMETER_TIME, .value_name = "TIME", .help = "Until, likewise"},
    {"after", .type = PARAMETER_INTEGER, .value_name = "SEQ",
     .help = "Only those after this event"},
    {"limit", .type = PARAMETER_INTEGER, .value_name = "N",
     .help = "The last N, or 0 for all (default: 50 in a table, else all)"},
    {"csv", .type = PARAMETER_BOOLEAN, .help = "Print CSV that is safe to open in a spreadsheet"},
    {"before", .type = PARAMETER_INTEGER},
    {"newest", .type = PARAMETER_BOOLEAN},
    {"quick", .type = PARAMETER_BOOLEAN},
    {"count", .type = PARAMETER_BOOLEAN},
    {"continued", .type = PARAMETER_BOOLEAN},
    {},
};

static const struct action_route log_routes[] = {
    {"GET", "/events", ROUTE_LIST},
    {"GET", "/events.csv", ROUTE_CSV},
    {},
};

const struct action log_action = {
    .name = "log",
    .role = ROLE_AUDITOR,
    .parameters = log_parameters,
    .routes = log_routes,
    .run = run_log,
};

static const struct action_parameter verify_parameters[] = {
    {"head", .type = PARAMETER_STRING, .value_name = "SEQ:HEX",
     .help = "A head from an earlier run, which the log must still contain"},
    {},
};

static const struct action_route verify_routes[] = {
    {"GET", "/verify", ROUTE_OBJECT},
    {},
};

const struct action verify_action = {
    .name = "verify",
    .role = ROLE_AUDITOR,
    .parameters = verify_parameters,
    .routes = verify_routes,
    .run = run_verify,
};
