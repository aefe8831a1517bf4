/* Prints held mail grouped by kind, with the commands that decide each kind. */
#include "hold_groups.h"

#include <stdio.h>

#include <sendonce/base/json.h>
#include <sendonce/cli/action.h>
#include <sendonce/cli/terminal.h>

static constexpr int MAX_FOOTER_GROUPS = 3;

struct group_listing {
    bool is_footer;
    bool has_suggestion;
    int64_t printed_count;
};

/* The values are ids, keywords and "*", so only the wildcard needs shell quotes. */
static void print_suggestion(const char *label, json_t *arguments)
{
    AUTO_BUFFER command = {};
    const char *name = nullptr;
    json_t *value = nullptr;
    json_object_foreach (arguments, name, value) {
        const char *text = json_string_value(value);
        buffer_append_string(&command, " --");
        append_option_name(&command, name);
        buffer_format(&command, " %s", strcmp(text, "*") == 0 ? "'*'" : text);
    }
    if (!command.length)
        return;
    print_text(STYLE_PLAIN, "  %-17s", label);
    print_line(STYLE_COMMAND, "sendonce rule add%s --reason …", command.data);
}

static void print_group(json_t *group, void *context)
{
    struct group_listing *listing = context;
    json_t *always_send = json_object_get(group, "always_send");
    int64_t count = json_get_integer(group, "count");
    if (listing->is_footer &&
        (json_is_null(always_send) || listing->printed_count == MAX_FOOTER_GROUPS))
        return;
    listing->has_suggestion |= !json_is_null(always_send);
    if (listing->printed_count++ || listing->is_footer)
        putchar('\n');
    AUTO_BUFFER count_text = {};
    buffer_append_count(&count_text, count);
    print_text(STYLE_BOLD, "%s held as %s:", count_text.data, json_get_string(group, "reason"));
    print_line(STYLE_PLAIN, " client %s, from %s, subject \"%s\" (group %s)",
               json_get_string(group, "client"), json_get_string(group, "from"),
               json_get_string(group, "subject"), json_get_string(group, "group"));
    print_suggestion(json_has_string(group, "reason", "unknown") ? "Always resend:"
                                                                 : "Always send:",
                     always_send);
    print_suggestion("Always suppress:", json_object_get(group, "always_suppress"));
}

int print_hold_groups(struct invocation *invocation, json_t *filter, bool is_footer)
{
    json_auto_t *arguments = json_copy(filter);
    if (is_footer)
        json_object_update_new(arguments, json_pack("{s:i,s:b}", "limit", 0, "quick", true));
    struct group_listing listing = {.is_footer = is_footer};
    struct command_action action = {.name = "hold-groups",
                                    .arguments = arguments,
                                    .handle_object = invocation->json ? nullptr : print_group,
                                    .context = &listing};
    int status = command_run_action_with_config(invocation, &action);
    json_auto_t *summary = action.summary;
    if (status != EXIT_DONE || invocation->json)
        return status;

    int64_t group_count = json_get_integer(summary, "groups");
    if (!is_footer && !group_count)
        print_line(STYLE_PLAIN, "No held mail matches.");
    if (!listing.printed_count)
        return status;
    putchar('\n');
    if (listing.has_suggestion)
        print_line(STYLE_DIM, "Add --settle to `rule add` to decide the waiting mail too.");
    if (group_count > listing.printed_count || !json_get_boolean(summary, "exact"))
        print_line(STYLE_DIM, "`sendonce held --groups --limit 0` lists every kind in full.");
    return status;
}
