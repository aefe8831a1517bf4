/* `sendonce prune`: applying `retention` now. */
#include <inttypes.h>

#include <sendonce/admin/call.h>
#include <sendonce/base/memory.h>
#include <sendonce/cli/action.h>
#include <sendonce/cli/terminal.h>

#include <sendonce/cli/commands.h>

static void print_report(const json_t *report)
{
    static const struct {
        const char *member;
        const char *one;
        const char *many;
    } things[] = {
        {"bodies", "body", "bodies"},
        {"operations", "operation", "operations"},
        {"events", "event", "events"},
        {"approvals", "approval", "approvals"},
        {"strays", "stray file", "stray files"},
    };
    AUTO_BUFFER list = {};
    for (size_t i = 0; i < COUNT_OF(things); i++) {
        int64_t count = json_get_integer(report, things[i].member);
        if (!count)
            continue;
        buffer_append_string(&list, list.length ? ", " : "");
        buffer_append_count(&list, count);
        buffer_format(&list, " %s", count == 1 ? things[i].one : things[i].many);
    }
    if (list.length)
        print_line(STYLE_GOOD, "Pruned %s.", list.data);
    else
        print_line(STYLE_PLAIN, "Nothing is old enough to prune.");
}

static int run_prune(struct invocation *invocation)
{
    json_t *report = nullptr;
    struct command_action action = {.name = "prune",
                                    .arguments = json_object(),
                                    .handle_object =
                                        invocation->json ? nullptr : action_keep_object,
                                    .context = &report,
                                    .progress_label = "Pruning"};
    int status = command_run_action_with_config(invocation, &action);
    if (report)
        print_report(report);
    json_decref(report);
    json_decref(action.arguments);
    return status;
}

const struct command prune_command = {
    .name = "prune",
    .summary = "Remove settled mail that is past `retention`, as the relay does by itself",
    .example = "sendonce prune",
    .requires_valid_config = true,
    .run = run_prune,
};
