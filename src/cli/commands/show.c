/* `sendonce show`: prints an operation's details or raw message, or exports an audit bundle. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <sendonce/admin/call.h>
#include <sendonce/base/memory.h>
#include <sendonce/cli/action.h>

#include "../events.h"
#include "../table.h"
#include <sendonce/cli/commands.h>

static void add_field(struct table *table, const char *label, const char *value)
{
    if (*value) {
        table_add_cell(table, STYLE_DIM, label);
        table_add_cell(table, STYLE_PLAIN, value);
    }
}

/* Adds the address fields, Bcc recipients and attachments of `message`, which may be nullptr. */
static void add_message_fields(struct table *table, const json_t *message)
{
    static const char *const names[] = {"From", "Sender", "Reply-To", "To", "Cc"};
    const json_t *headers = json_object_get(message, "headers");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        for (size_t j = 0; j < json_array_size(headers); j++) {
            const json_t *header = json_array_get(headers, j);
            if (span_equal_ignore_case(span_from_string(json_get_string(header, "name")), names[i]))
                add_field(table, names[i], json_get_string(header, "value"));
        }
    }
    const json_t *bcc = json_object_get(message, "bcc");
    for (size_t i = 0; i < json_array_size(bcc); i++)
        add_field(table, "Bcc", json_string_value(json_array_get(bcc, i)));
    const json_t *parts = json_object_get(message, "parts");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        if (!json_get_boolean(part, "attachment"))
            continue;
        const char *filename = json_get_string(part, "filename");
        table_add_cell(table, STYLE_DIM, "Attachment");
        buffer_format(&table->pending_text, "%s (%s)", *filename ? filename : "unnamed",
                      json_get_string(part, "type"));
        table_commit_cell(table, STYLE_PLAIN);
    }
}

static void print_fields(const json_t *details, const json_t *message)
{
    struct table table = {.columns = 2};
    table_add_cell(&table, STYLE_DIM, "Id");
    table_add_cell(&table, STYLE_BOLD, json_get_string(details, "id"));
    table_add_cell(&table, STYLE_DIM, "Status");
    append_state(&table.pending_text, details);
    table_commit_cell(&table, style_for_state(details));
    add_field(&table, "Verdict", json_get_string(details, "verdict"));
    add_field(&table, "Subject", get_display_subject(details));
    add_message_fields(&table, message);
    add_field(&table, message ? "Envelope sender" : "From",
              *json_get_string(details, "from") ? json_get_string(details, "from") : "<>");
    add_field(&table, "Client", json_get_string(details, "client"));
    add_field(&table, "Assignee", json_get_string(details, "assignee"));
    add_field(&table, "Key", json_get_string(details, "key"));
    add_field(&table, "Message-ID", json_get_string(details, "message_id"));
    add_field(&table, "Hash", json_get_string(details, "hash"));
    table_add_cell(&table, STYLE_DIM, "Size");
    buffer_append_count(&table.pending_text, json_get_integer(details, "size"));
    buffer_append_string(&table.pending_text, json_get_boolean(details, "body_kept")
                                                  ? " bytes"
                                                  : " bytes, no longer kept");
    table_commit_cell(&table, STYLE_PLAIN);
    if (json_get_integer(details, "repeats")) {
        table_add_cell(&table, STYLE_DIM, "Repeats");
        buffer_append_count(&table.pending_text, json_get_integer(details, "repeats"));
        buffer_append_string(&table.pending_text, " suppressed");
        table_commit_cell(&table, STYLE_PLAIN);
    }
    if (*json_get_string(details, "next_attempt")) {
        table_add_cell(&table, STYLE_DIM, "Next try");
        append_time(&table.pending_text, json_get_string(details, "next_attempt"));
        buffer_append_string(&table.pending_text, " UTC");
        table_commit_cell(&table, STYLE_PLAIN);
    }
    table_add_cell(&table, STYLE_DIM, "Version");
    buffer_append_count(&table.pending_text, json_get_integer(details, "version"));
    table_commit_cell(&table, STYLE_PLAIN);
    table_print(&table);
}

static void add_recipient(struct table *table, const json_t *recipient)
{
    const char *address = json_get_string(recipient, "address");
    table_add_cell(table, STYLE_PLAIN, *address ? address : ERASED);
    append_state(&table->pending_text, recipient);
    table_commit_cell(table, style_for_state(recipient));
    table_add_cell(table, STYLE_PLAIN, json_get_string(recipient, "note"));
}

static void add_event(struct table *table, const json_t *event)
{
    append_time(&table->pending_text, json_get_string(event, "time"));
    table_commit_cell(table, STYLE_DIM);
    table_add_cell(table, style_for_keyword(json_get_string(event, "event")),
                   json_get_string(event, "event"));
    table_add_cell(table, STYLE_PLAIN, json_get_string(event, "actor"));
    json_t *brief = json_copy((json_t *)event);
    json_object_del(brief, "subject");
    append_event_summary(&table->pending_text, brief);
    json_decref(brief);
    table_commit_cell(table, STYLE_PLAIN);
}

static void add_note(struct table *table, const json_t *note)
{
    append_time(&table->pending_text, json_get_string(note, "time"));
    table_commit_cell(table, STYLE_DIM);
    table_add_cell(table, STYLE_PLAIN, json_get_string(note, "actor"));
    table_add_cell(table, STYLE_PLAIN, json_get_string(note, "note"));
}

static void add_related(struct table *table, const json_t *related)
{
    table_add_cell(table, STYLE_PLAIN, json_get_string(related, "relation"));
    table_add_cell(table, STYLE_PLAIN, json_get_string(related, "id"));
    append_state(&table->pending_text, related);
    table_commit_cell(table, style_for_state(related));
    table_add_cell(table, STYLE_PLAIN, json_get_string(related, "subject"));
}

static void add_approval(struct table *table, const json_t *approval)
{
    append_time(&table->pending_text, json_get_string(approval, "created"));
    table_commit_cell(table, STYLE_DIM);
    buffer_format(&table->pending_text, "approval %" PRId64 " by %s",
                  json_get_integer(approval, "approval"), json_get_string(approval, "approver"));
    if (json_has_string(approval, "state", "withdrawn"))
        buffer_format(&table->pending_text, ", withdrawn by %s",
                      json_get_string(approval, "withdrawn_by"));
    table_commit_cell(table, STYLE_PLAIN);
    table_add_cell(table, STYLE_PLAIN, json_get_string(approval, "reason"));
}

static void print_section(const char *heading, const json_t *items, size_t columns,
                          void (*add)(struct table *table, const json_t *item))
{
    if (!json_array_size(items))
        return;
    struct table table = {.columns = columns, .indent = 2};
    for (size_t i = 0; i < json_array_size(items); i++)
        add(&table, json_array_get(items, i));
    putchar('\n');
    print_line(STYLE_BOLD, "%s", heading);
    table_print(&table);
}

static void print_next_steps(const json_t *details)
{
    const json_t *decisions = json_object_get(details, "decisions");
    const char *id = json_get_string(details, "id");
    if (!json_array_size(decisions))
        return;
    putchar('\n');
    print_line(STYLE_BOLD, "Why");
    print_paragraph(2, json_get_string(details, "explanation"));
    const json_t *attempts = json_object_get(details, "unresolved_attempts");
    for (size_t i = 0; i < json_array_size(attempts); i++) {
        const json_t *attempt = json_array_get(attempts, i);
        print_paragraph(2, json_get_string(attempt, "where_to_look"));
        if (json_array_size(attempts) > 1 && *json_get_string(attempt, "attempt"))
            print_line(STYLE_DIM, "  To decide only these recipients, use the id %s.",
                       json_get_string(attempt, "attempt"));
    }
    if (json_has_string(details, "reason", "unapproved"))
        print_line(STYLE_COMMAND, "  sendonce show %.8s --raw", id);
    if (*json_get_string(details, "original") && !json_has_string(details, "status", "failed"))
        print_line(STYLE_COMMAND, "  sendonce diff %.8s", id);

    putchar('\n');
    print_line(STYLE_BOLD, "What you can do");
    for (size_t i = 0; i < json_array_size(decisions); i++) {
        const json_t *decision = json_array_get(decisions, i);
        print_line(STYLE_COMMAND, "  sendonce %s %.8s --reason TEXT",
                   json_get_string(decision, "action"), id);
        print_paragraph(6, json_get_string(decision, "risk"));
    }
}

/* Returns the parsed message of a draft that awaits approval, or nullptr. The read is audited. */
static json_t *load_draft_message(struct invocation *invocation, const json_t *details)
{
    if (!json_has_string(details, "status", "held") ||
        !json_has_string(details, "reason", "unapproved") ||
        !json_get_boolean(details, "body_kept"))
        return nullptr;
    json_t *message = nullptr;
    json_auto_t *arguments = json_pack("{s:s}", "id", json_get_string(details, "id"));
    struct command_action action = {.name = "message",
                                    .arguments = arguments,
                                    .handle_object = action_keep_object,
                                    .context = &message};
    if (command_run_action_with_config(invocation, &action) != EXIT_DONE)
        print_notice("Warning: the draft's header fields and attachments are not shown.");
    json_decref(action.summary);
    return message;
}

static void print_details(const json_t *details, const json_t *message)
{
    print_fields(details, message);
    print_section("Recipients", json_object_get(details, "recipients"), 3, add_recipient);
    print_section("Approvals", json_object_get(details, "approvals"), 3, add_approval);
    print_section("Notes", json_object_get(details, "notes"), 3, add_note);
    print_section("Timeline (UTC)", json_object_get(details, "timeline"), 4, add_event);
    if (json_get_integer(details, "timeline_omitted"))
        print_line(STYLE_DIM,
                   "  `sendonce log --id %.8s --limit 0` has %" PRId64
                   " more repeats, lookups and reads.",
                   json_get_string(details, "id"), json_get_integer(details, "timeline_omitted"));
    print_section("Related", json_object_get(details, "related"), 4, add_related);
    print_next_steps(details);
}

static int show_details(struct invocation *invocation, json_t *arguments)
{
    json_auto_t *details = nullptr;
    struct command_action action = {.name = "show",
                                    .arguments = arguments,
                                    .handle_object = action_keep_object,
                                    .context = &details};
    int status = command_run_action_with_config(invocation, &action);
    if (status == EXIT_DONE) {
        json_auto_t *message = load_draft_message(invocation, details);
        print_details(details, message);
    }
    json_decref(action.summary);
    json_decref(arguments);
    return status;
}

/* Indents a stream of compact JSON into a file, which is created at the first byte. */
struct bundle_writer {
    const char *path;
    FILE *file;
    int depth;
    char previous; /* The last byte outside a string. */
    bool is_in_string;
    bool is_escaped;
};

static void write_bundle_byte(struct bundle_writer *writer, char byte)
{
    if (writer->is_in_string) {
        writer->is_in_string = writer->is_escaped || byte != '"';
        writer->is_escaped = !writer->is_escaped && byte == '\\';
        putc_unlocked(byte, writer->file);
        return;
    }
    bool follows_opening = writer->previous == '{' || writer->previous == '[';
    bool is_closing = byte == '}' || byte == ']';
    writer->depth += follows_opening - is_closing;
    if (writer->previous == ',' || follows_opening != is_closing)
        fprintf(writer->file, "\n%*s", 2 * writer->depth, "");
    else if (writer->previous == ':')
        putc_unlocked(' ', writer->file);
    putc_unlocked(byte, writer->file);
    writer->previous = byte;
    writer->is_in_string = byte == '"';
}

static bool write_bundle_chunk(struct span bytes, void *context, struct error *error)
{
    struct bundle_writer *writer = context;
    if (!writer->file)
        writer->file = fopen(writer->path, "we");
    for (size_t i = 0; writer->file && i < bytes.length; i++)
        write_bundle_byte(writer, bytes.data[i]);
    return (writer->file && fflush(writer->file) == 0 && !ferror(writer->file)) ||
           error_set(error, "cannot write %s: %s", writer->path, strerror(errno));
}

static int export_bundle(struct invocation *invocation, json_t *arguments, const char *path)
{
    struct bundle_writer writer = {.path = path};
    struct command_action action = {.name = "export",
                                    .arguments = arguments,
                                    .handle_bytes =
                                        strcmp(path, "-") == 0 ? nullptr : write_bundle_chunk,
                                    .context = &writer};
    int status = command_run_action_with_config(invocation, &action);
    if (writer.file && fclose(writer.file) != 0 && status == EXIT_DONE)
        status = report_failure("cannot write %s: %s", path, strerror(errno));
    if (writer.file && status == EXIT_DONE)
        print_notice("Wrote %s. Verdict for %s: %s.", path, json_get_string(action.summary, "id"),
                     json_get_string(action.summary, "verdict"));
    json_decref(action.summary);
    json_decref(arguments);
    return status;
}

static int run_show(struct invocation *invocation)
{
    const char *path = invocation_get_option(invocation, "export");
    bool raw = invocation_has_flag(invocation, "raw");
    if (invocation->operand_count != 1)
        return report_usage_error(invocation, "show needs one id");
    if (raw && (path || invocation->json))
        return report_usage_error(
            invocation, "--raw gives the message alone, so it takes no --export or --json");

    json_t *arguments = json_object();
    arguments_set(arguments, "id", invocation->operands[0]);
    if (path)
        return export_bundle(invocation, arguments, path);
    if (raw || invocation->json)
        return command_run_and_print(invocation, raw ? "raw" : "show", arguments, nullptr);
    return show_details(invocation, arguments);
}

const struct command show_command = {
    .name = "show",
    .operands = "ID",
    .summary = "Show a message's timeline and the available decisions",
    .example = "sendonce show 7f3kq2mz\nsendonce show 7f3kq2mz --raw > message.eml",
    .options =
        (const struct command_option[]){
            {"raw", nullptr, "Print the stored message; the audit log records this"},
            {"export", "FILE", "Write an auditor's bundle as JSON; - is standard output"},
            {},
        },
    .run = run_show,
};
