/* `sendonce release`, `mark-sent`, `discard` and `retry`. Each does a dry run, asks for
 * confirmation if required, then applies the decision to the operations that have not changed
 * since. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/admin/call.h>
#include <sendonce/base/text.h>
#include <sendonce/cli/action.h>

#include "../table.h"
#include <sendonce/cli/commands.h>

#include "../copy_warnings.h"
#include "../id_list.h"

static constexpr int MAX_DISPLAYED_ITEMS = 20;

static const struct decision_labels {
    const struct command *command;
    const char *verb;
    const char *past;
    const char *default_status;
} decision_labels[] = {
    {&release_command, "release", "Released", "held"},
    {&mark_sent_command, "mark as sent", "Marked as sent", "held"},
    {&discard_command, "discard", "Discarded", "held"},
    {&retry_command, "retry", "Queued again", "failed"},
};

struct decision_request {
    struct invocation *invocation;
    const struct decision_labels *labels;
    struct config *config;
    json_t *arguments;
    bool by_filter;
    bool is_bulk;

    /* Results of the last run. */
    json_t *items;
    json_t *summary;
};

static void add_id(json_t *operations, const char *id, const char *version)
{
    json_t *entry = json_object();
    arguments_set(entry, "id", id);
    arguments_set(entry, "version", version);
    json_array_append_new(operations, entry);
}

static int read_ids(const char *path, json_t *operations)
{
    json_auto_t *ids = json_array();
    struct error error;
    if (!id_list_read(path, ids, &error))
        return report_failure("%s", error.text);
    for (size_t i = 0; i < json_array_size(ids); i++)
        add_id(operations, json_string_value(json_array_get(ids, i)), nullptr);
    return EXIT_DONE;
}

static int read_targets(struct decision_request *decision)
{
    const struct invocation *invocation = decision->invocation;
    const char *path = invocation_get_option(invocation, "ids-from");
    const char *version = invocation_get_option(invocation, "if-version");
    if (version && (invocation->operand_count != 1 || path))
        return report_usage_error(invocation, "--if-version goes with one id");
    if (!invocation_has_flag(invocation, "dry-run") &&
        !span_trim(span_from_string(invocation_get_option(invocation, "reason"))).length)
        return report_usage_error(invocation,
                                  "--reason is required: the audit log keeps who decided, and why");

    decision->by_filter = !invocation->operand_count && !path;
    decision->is_bulk = decision->by_filter || path;
    json_object_set_new(decision->arguments, "bulk", json_boolean(decision->is_bulk));
    if (decision->by_filter)
        return EXIT_DONE;
    json_t *operations = json_array();
    json_object_set_new(decision->arguments, "operations", operations);
    for (size_t i = 0; i < invocation->operand_count; i++)
        add_id(operations, invocation->operands[i], version);
    return path ? read_ids(path, operations) : EXIT_DONE;
}

static void collect_item(json_t *item, void *items)
{
    json_array_append(items, item);
}

/* With `as_json`, every item is printed instead of the first few being kept. */
static int run_decision_action(struct decision_request *decision, bool dry_run, bool as_json)
{
    json_object_set_new(decision->arguments, "dry_run", json_boolean(dry_run));
    json_object_set_new(decision->arguments, "shown",
                        as_json || !decision->is_bulk ? json_null()
                                                      : json_integer(MAX_DISPLAYED_ITEMS));
    json_array_clear(decision->items);
    struct command_action action = {.name = decision->invocation->command->name,
                                    .arguments = decision->arguments,
                                    .handle_object = as_json ? nullptr : collect_item,
                                    .context = decision->items,
                                    .progress_label =
                                        dry_run ? "Checking" : decision->labels->past};
    int status = command_run_action(decision->invocation, decision->config, &action);
    json_decref(decision->summary);
    decision->summary = action.summary;
    return status;
}

static void print_items(const struct decision_request *decision)
{
    struct table table = {.columns = 4, .first_truncatable_column = 2, .indent = 2};
    int64_t unshown = json_get_integer(decision->summary, "done");
    for (size_t i = 0; i < json_array_size(decision->items); i++) {
        const json_t *item = json_array_get(decision->items, i);
        if (!json_has_string(item, "result", "done"))
            continue;
        unshown--;
        table_add_cell(&table, STYLE_PLAIN, json_get_string(item, "id"));
        append_state(&table.pending_text, item);
        table_commit_cell(&table, style_for_keyword(json_get_string(item, "status")));
        buffer_append_string(&table.pending_text, "for ");
        append_addresses(&table.pending_text, json_object_get(item, "addresses"));
        table_commit_cell(&table, STYLE_PLAIN);
        table_add_cell(&table, STYLE_PLAIN, json_get_string(item, "subject"));
    }
    table_print(&table);
    if (unshown)
        print_line(STYLE_DIM, "  and %lld more", (long long)unshown);
}

static void print_reason_counts(const json_t *reasons)
{
    for (size_t i = 0; i < json_array_size(reasons); i++) {
        const json_t *row = json_array_get(reasons, i);
        AUTO_BUFFER text = {};
        append_state(&text, row);
        buffer_append_string(&text, ": ");
        buffer_append_count(&text, json_get_integer(row, "done"));
        if (json_get_integer(row, "refused")) {
            buffer_append_string(&text, ", with ");
            buffer_append_count(&text, json_get_integer(row, "refused"));
            buffer_append_string(&text, " left unchanged");
        }
        print_line(STYLE_DIM, "  %s", text.data);
    }
}

static void print_total(const struct decision_request *decision, const char *prefix)
{
    int64_t done = json_get_integer(decision->summary, "done");
    AUTO_BUFFER count = {};
    buffer_append_count(&count, done);
    if (done) {
        print_line(STYLE_BOLD, "%s%s %s message%s:", prefix,
                   *prefix ? decision->labels->verb : decision->labels->past, count.data,
                   get_plural_suffix(done));
        print_items(decision);
        const json_t *reasons = json_object_get(decision->summary, "reasons");
        if (json_get_boolean(decision->summary, "dry_run") &&
            (decision->is_bulk || json_array_size(reasons) > 1))
            print_reason_counts(reasons);
    }
}

static void print_warnings(const struct decision_request *decision)
{
    for (size_t i = 0; i < json_array_size(decision->items); i++) {
        const json_t *item = json_array_get(decision->items, i);
        if (json_has_string(item, "result", "done"))
            print_copy_warnings(item, json_get_string(item, "id"));
    }
    bool prints_totals = decision->is_bulk || !json_array_size(decision->items);
    int64_t identical_count = json_get_integer(decision->summary, "already_sent");
    if (identical_count && prints_totals)
        print_notice(
            "Warning: for %lld of these, identical mail is already queued, sent or possibly sent.",
            (long long)identical_count);
    int64_t version_count = json_get_integer(decision->summary, "other_version_sent");
    if (version_count && prints_totals)
        print_notice(
            "Warning: for %lld of these, another version is already queued, sent or possibly sent.",
            (long long)version_count);
    int64_t approval_count = json_get_integer(decision->summary, "approves");
    if (approval_count)
        print_notice("Note: this also approves the content of %lld message%s, in your name.",
                     (long long)approval_count, get_plural_suffix(approval_count));
}

static int print_result(const struct decision_request *decision, bool dry_run)
{
    if (!decision->invocation->json)
        print_total(decision, dry_run ? "Would " : "");
    print_warnings(decision);
    int64_t unshown = json_get_integer(decision->summary, "refused");
    for (size_t i = 0; i < json_array_size(decision->items); i++) {
        const char *message = json_get_string(json_array_get(decision->items, i), "message");
        if (*message) {
            report_failure("%s", message);
            unshown--;
        }
    }
    if (unshown)
        report_failure("%lld %smessage%s could not be decided", (long long)unshown,
                       decision->invocation->json ? "" : "more ", get_plural_suffix(unshown));

    const char *status = invocation_get_option(decision->invocation, "status");
    if (!json_get_integer(decision->summary, "matched"))
        print_notice(status || invocation_get_option(decision->invocation, "held-for")
                         ? "No mail matches."
                         : "No %s mail matches. --status chooses another status, such as queued.",
                     decision->labels->default_status);
    return json_get_integer(decision->summary, "refused") ? EXIT_FAILED : EXIT_DONE;
}

static bool is_confirmed(const struct decision_request *decision)
{
    int64_t again = json_get_integer(decision->summary, "released_before");
    bool attended = terminal_is_interactive();
    bool in_doubt = decision->is_bulk || again ||
                    (attended && (json_get_integer(decision->summary, "already_sent") ||
                                  json_get_integer(decision->summary, "other_version_sent")));
    if (!in_doubt || !json_get_integer(decision->summary, "done") ||
        invocation_has_flag(decision->invocation, "yes"))
        return true;

    if (!decision->invocation->json)
        print_total(decision, "This would ");
    print_warnings(decision);
    if (again)
        print_notice(
            "Warning: %lld of these had already been released once, so this may be a third copy.",
            (long long)again);
    if (attended && terminal_confirm("Go ahead?"))
        return true;
    report_failure("nothing was changed%s", attended ? "" : "; add --yes to go ahead");
    return false;
}

static int confirm_and_apply(struct decision_request *decision)
{
    bool dry_run = invocation_has_flag(decision->invocation, "dry-run");
    bool json = decision->invocation->json;
    int status = run_decision_action(decision, true, json && dry_run);
    if (status != EXIT_DONE)
        return status;
    if (dry_run)
        return print_result(decision, true);
    if (!is_confirmed(decision))
        return EXIT_FAILED;

    /* With nothing to decide, --json still needs its items, and a second dry run gives them. */
    bool any = json_get_integer(decision->summary, "done");
    arguments_set(decision->arguments, "marker", json_get_string(decision->summary, "marker"));
    status = any || json ? run_decision_action(decision, !any, json) : EXIT_DONE;
    int reported = decision->summary ? print_result(decision, !any) : EXIT_FAILED;
    return status == EXIT_DONE ? reported : status;
}

static int run_decision(struct invocation *invocation)
{
    struct decision_request decision = {
        .invocation = invocation,
        .labels = decision_labels,
        .arguments = command_build_arguments(
            invocation, (const char *[]){"ids-from", "if-version", "yes", "search", nullptr}),
        .items = json_array(),
    };
    while (decision.labels->command != invocation->command)
        decision.labels++;
    arguments_set(decision.arguments, "q", invocation_get_option(invocation, "search"));

    int status = read_targets(&decision);
    if (status == EXIT_DONE) {
        decision.config = invocation_load_config(invocation);
        status = decision.config ? confirm_and_apply(&decision) : EXIT_FAILED;
    }
    config_release(&decision.config);
    json_decref(decision.summary);
    json_decref(decision.items);
    json_decref(decision.arguments);
    return status;
}

static const struct command_option options[] = {
    {"if-version", "N", "Refuse if it is no longer at the version that `show` gave"},
    {"yes", nullptr, "Do not ask"},
    {"ids-from", "FILE", "Take ids from a list or a CSV's id column; - is standard input"},
    {"search", "WORDS", "Instead of ids, a filter: these words, or the options below"},
    {},
};

const struct command release_command = {
    .name = "release",
    .operands = "[ID…]",
    .summary = "Send held or rejected mail",
    .example = "sendonce release 7f3kq2mz --reason \"not in the provider's log\"\n"
               "sendonce release --held-for unknown --since 3h --dry-run",
    .action = "release",
    .options = options,
    .options_before = "status",
    .run = run_decision,
};

const struct command mark_sent_command = {
    .name = "mark-sent",
    .operands = "[ID…]",
    .summary = "Record that held or failed mail did arrive, and send nothing",
    .example = "sendonce mark-sent 7f3kq2mz --reason \"the provider's log has it\"",
    .action = "mark-sent",
    .options = options,
    .options_before = "status",
    .run = run_decision,
};

const struct command discard_command = {
    .name = "discard",
    .operands = "[ID…]",
    .summary = "Give up on held, failed or queued mail",
    .example = "sendonce discard 7f3kq2mz --reason \"a retry of the same reminder\"\n"
               "sendonce discard --client billing --status queued --reason \"runaway job\"",
    .action = "discard",
    .options = options,
    .options_before = "status",
    .run = run_decision,
};

const struct command retry_command = {
    .name = "retry",
    .operands = "[ID…]",
    .summary = "Queue failed mail again, or try deferred mail now",
    .example = "sendonce retry --to @example.com --reason \"their mailbox is back\"",
    .action = "retry",
    .options = options,
    .options_before = "status",
    .run = run_decision,
};
