/* `sendonce list` and `sendonce held`: finding operations. */
#include <stdio.h>

#include <sendonce/admin/call.h>
#include <sendonce/base/memory.h>
#include <sendonce/cli/action.h>

#include "../hold_groups.h"
#include "../table.h"
#include <sendonce/cli/commands.h>

static constexpr int ROWS_PER_BATCH = 1000;

struct operation_table {
    struct table table;
    bool of_holds;
    int64_t count;
    char first[ID_SIZE];
};

static void add_row(json_t *operation, void *context)
{
    struct operation_table *rows = context;
    struct table *table = &rows->table;
    if (!rows->count++)
        snprintf(rows->first, sizeof rows->first, "%s", json_get_string(operation, "id"));

    table_add_cell(table, STYLE_PLAIN, json_get_string(operation, "id"));
    append_age(&table->pending_text,
               json_get_string(operation, rows->of_holds ? "changed" : "created"));
    table_commit_cell(table, STYLE_DIM);
    if (rows->of_holds)
        buffer_append_string(&table->pending_text, json_get_string(operation, "reason"));
    else
        append_state(&table->pending_text, operation);
    if (json_get_boolean(operation, "lookalike") &&
        !json_has_string(operation, "reason", "lookalike"))
        buffer_append_string(&table->pending_text, ", lookalike");
    if (json_get_optional_string(operation, "assignee"))
        buffer_format(&table->pending_text, " (%s)", json_get_string(operation, "assignee"));
    table_commit_cell(table, json_has_string(operation, "reason", "superseded")
                                 ? STYLE_DIM
                                 : style_for_state(operation));
    if (json_get_integer(operation, "repeats"))
        buffer_append_count(&table->pending_text, json_get_integer(operation, "repeats"));
    table_commit_cell(table, STYLE_PLAIN);
    append_addresses(&table->pending_text, json_object_get(operation, "recipients"));
    table_commit_cell(table, STYLE_PLAIN);
    table_add_cell(table, STYLE_PLAIN, get_display_subject(operation));
    if (rows->count % ROWS_PER_BATCH == 0)
        table_print(table);
}

/* `held` is `list` with a default for --status. */
static bool is_held_command(const struct invocation *invocation)
{
    const char *status = invocation_get_option(invocation, "status");
    return invocation->command == &held_command && (!status || strcmp(status, "held") == 0);
}

static json_t *build_arguments(const struct invocation *invocation, bool is_table_output)
{
    json_t *arguments =
        command_build_arguments(invocation, (const char *const[]){"groups", nullptr});
    arguments_set_search_words(arguments, invocation);
    if (is_held_command(invocation))
        arguments_set(arguments, "status", "held");
    if (!invocation_get_option(invocation, "limit"))
        json_object_set_new(arguments, "limit",
                            json_integer(is_table_output ? DEFAULT_LIST_LIMIT : 0));
    return arguments;
}

static void finish_table(struct operation_table *rows, const json_t *arguments)
{
    bool filtered = json_object_size(arguments) > (rows->of_holds ? 2U : 1U);
    if (!rows->count)
        print_line(STYLE_PLAIN, "%s",
                   filtered         ? "No mail matches."
                   : rows->of_holds ? "Nothing is held."
                                    : "No mail has come through yet.");
    else if (rows->of_holds && terminal_get_columns())
        print_line(STYLE_DIM, "`sendonce show %.8s` says why, and what you can do.", rows->first);
}

static int list_hold_groups(struct invocation *invocation)
{
    if (!is_held_command(invocation) || invocation_has_flag(invocation, "csv"))
        return report_usage_error(invocation, "--groups cannot be combined with --status or --csv");
    json_auto_t *arguments = build_arguments(invocation, !invocation->json);
    return print_hold_groups(invocation, arguments, false);
}

static int run_list(struct invocation *invocation)
{
    static const char *const list_headings[] = {"ID", "AGE", "STATUS", "REPEATS", "TO", "SUBJECT"};
    static const char *const held_headings[] = {"ID", "HELD", "REASON", "REPEATS", "TO", "SUBJECT"};
    if (invocation_has_flag(invocation, "groups"))
        return list_hold_groups(invocation);
    bool csv = invocation_has_flag(invocation, "csv");
    if (csv && invocation->json)
        return report_usage_error(invocation, "give --csv or --json, not both");

    bool of_holds = is_held_command(invocation);
    struct operation_table rows = {{COUNT_OF(list_headings),
                                    of_holds ? held_headings : list_headings,
                                    .first_truncatable_column = 4},
                                   .of_holds = of_holds};
    bool is_table_output = !csv && !invocation->json;
    struct command_action action = {.name = "list",
                                    .arguments = build_arguments(invocation, is_table_output),
                                    .handle_object = is_table_output ? add_row : nullptr,
                                    .context = &rows,
                                    .progress_label = "Found"};
    int status = command_run_action_with_config(invocation, &action);
    table_print(&rows.table);
    if (status == EXIT_DONE && is_table_output)
        finish_table(&rows, action.arguments);
    if (*json_get_string(action.summary, "cursor"))
        print_notice(
            "There are more than these. Narrow it with a filter, or give --limit 0 for all.");
    if (status == EXIT_DONE && of_holds && rows.count)
        status = print_hold_groups(invocation, action.arguments, true);
    json_decref(action.summary);
    json_decref(action.arguments);
    return status;
}

const struct command list_command = {
    .name = "list",
    .operands = "[WORD…]",
    .summary = "Find mail by filter, or by words of its subject, addresses or key",
    .example = "sendonce list invoice --to @example.com --since 2h",
    .action = "list",
    .run = run_list,
};

static const struct command_option held_options[] = {
    {"groups", nullptr, "List kinds of held mail, with the rules that would decide them"},
    {},
};

const struct command held_command = {
    .name = "held",
    .operands = "[WORD…]",
    .summary = "List the mail that waits for a person",
    .example = "sendonce held --held-for unknown",
    .action = "list",
    .options = held_options,
    .run = run_list,
};
