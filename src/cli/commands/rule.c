/* `sendonce rule`: adds, lists and removes rules. */
#include <sendonce/base/json.h>
#include <sendonce/cli/action.h>
#include <sendonce/cli/commands.h>
#include <sendonce/cli/terminal.h>

#include "../events.h"
#include "../subcommand.h"
#include "../table.h"

static void print_hold_count(const json_t *holds, const char *member, const char *prefix,
                             const char *suffix)
{
    int64_t count = json_get_integer(holds, member);
    if (count)
        print_line(STYLE_PLAIN, "%s %lld held message%s%s.", prefix, (long long)count,
                   get_plural_suffix(count), suffix);
}

static void print_addition(const json_t *rule)
{
    long long number = json_get_integer(rule, "rule");
    if (json_get_boolean(rule, "dry_run"))
        print_line(STYLE_BOLD, "Would add this rule:");
    else if (json_get_boolean(rule, "added"))
        print_line(STYLE_BOLD, "Added rule %lld:", number);
    else
        print_line(STYLE_BOLD, "Rule %lld already exists:", number);
    AUTO_BUFFER kind = {};
    AUTO_BUFFER settings = {};
    append_rule_kind(&kind, rule);
    append_rule_settings(&settings, rule);
    print_line(STYLE_PLAIN, "  Matches  %s", buffer_get_string(&kind));
    print_line(STYLE_PLAIN, "  Sets     %s", buffer_get_string(&settings));

    const json_t *holds = json_object_get(rule, "holds");
    bool is_settled = json_get_boolean(rule, "settled");
    print_hold_count(holds, "release", is_settled ? "Released" : "--settle would release", "");
    print_hold_count(holds, "discard", is_settled ? "Discarded" : "--settle would discard", "");
    print_hold_count(holds, "skip", is_settled ? "Left" : "--settle would leave",
                     " for individual review");
}

static int add_rule(struct invocation *invocation, json_t *arguments)
{
    return command_run_and_print(invocation, "rule-add", json_incref(arguments), print_addition);
}

static void print_removal(const json_t *rule)
{
    print_line(STYLE_PLAIN, "Removed rule %lld.", (long long)json_get_integer(rule, "rule"));
}

static int remove_rule(struct invocation *invocation, json_t *arguments)
{
    return command_run_and_print(invocation, "rule-remove", json_incref(arguments), print_removal);
}

static void add_row(json_t *rule, void *context)
{
    struct table *table = context;
    buffer_append_number(&table->pending_text, json_get_integer(rule, "rule"));
    table_commit_cell(table, STYLE_PLAIN);
    buffer_append_count(&table->pending_text, json_get_integer(rule, "hits"));
    table_commit_cell(table, STYLE_PLAIN);
    if (json_get_integer(rule, "hits"))
        append_age(&table->pending_text, json_get_string(rule, "last_hit"));
    table_commit_cell(table, STYLE_DIM);
    append_rule_settings(&table->pending_text, rule);
    table_commit_cell(table, STYLE_PLAIN);
    append_rule_kind(&table->pending_text, rule);
    table_commit_cell(table, STYLE_PLAIN);
    table_add_cell(table, STYLE_DIM, json_get_string(rule, "reason"));
}

static int list_rules(struct invocation *invocation, json_t *arguments)
{
    static const char *const headings[] = {"RULE", "HITS", "LAST HIT", "SETS", "MATCHES", "REASON"};
    struct table table = {COUNT_OF(headings), headings, .first_truncatable_column = 4};
    struct command_action action = {.name = "rule-list",
                                    .arguments = arguments,
                                    .handle_object = invocation->json ? nullptr : add_row,
                                    .context = &table};
    int status = command_run_action_with_config(invocation, &action);
    if (status == EXIT_DONE && !invocation->json && !table.cells.count)
        print_line(STYLE_PLAIN, "There are no rules. `sendonce rule --help` shows how to add one.");
    table_print(&table);
    return status;
}

static int run_rule(struct invocation *invocation)
{
    static const struct subcommand subcommands[] = {
        {"add", .run = add_rule},
        {"list", .run = list_rules},
        {"remove", "rule", remove_rule},
        {},
    };
    return subcommand_dispatch(invocation, subcommands);
}

const struct command rule_command = {
    .name = "rule",
    .operands = "add | list | remove N",
    .summary = "Decide once for a kind of mail",
    .example =
        "sendonce rule add --like 7f3kq2mz --lookalikes send --reason \"the resend button\"\n"
        "sendonce rule add --subject 'Your code*' --on-unknown resend --reason \"codes\"\n"
        "sendonce rule remove 2 --reason \"the app now sends keys\"",
    .action = "rule-add",
    .run = run_rule,
};
