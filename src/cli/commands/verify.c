/* `sendonce verify`: checking the audit log's chain. */
#include <inttypes.h>
#include <stdio.h>

#include <sendonce/admin/call.h>
#include <sendonce/cli/action.h>
#include <sendonce/cli/terminal.h>

#include <sendonce/cli/commands.h>

static void print_valid_report(const json_t *report, bool had_head)
{
    int64_t events = json_get_integer(report, "events");
    AUTO_BUFFER line = {};
    buffer_append_count(&line, events);
    buffer_format(&line, " event%s", get_plural_suffix(events));
    if (json_get_integer(report, "erased"))
        buffer_format(&line, ", %" PRId64 " with erased details",
                      json_get_integer(report, "erased"));
    if (json_get_integer(report, "pruned"))
        buffer_format(&line, ", after %" PRId64 " that were pruned",
                      json_get_integer(report, "pruned"));
    print_line(STYLE_GOOD, "The audit log is intact: %s.", line.data);
    print_line(STYLE_PLAIN, "Head: %s", json_get_string(report, "head"));
    print_line(
        STYLE_DIM, "%s",
        had_head
            ? "It passes through the head that you gave."
            : "Keep the head elsewhere. Only `verify --head` with it can expose a later rewrite.");
}

static int run_verify(struct invocation *invocation)
{
    if (invocation->operand_count + !!invocation_get_option(invocation, "head") > 1)
        return report_usage_error(invocation, "verify takes one head at most");
    json_t *report = nullptr;
    struct command_action action = {.name = "verify",
                                    .arguments = command_build_arguments(invocation, nullptr),
                                    .handle_object = action_keep_object,
                                    .context = &report,
                                    .progress_label = "Verified",
                                    .needs_ledger = true};
    arguments_set(action.arguments, "head", invocation->operands[0]);
    int status = command_run_action_with_config(invocation, &action);
    if (report && invocation->json) {
        json_dumpf(report, stdout, JSON_COMPACT);
        putchar('\n');
    } else if (json_get_boolean(report, "ok")) {
        print_valid_report(report, json_object_get(action.arguments, "head"));
    }
    if (report && !json_get_boolean(report, "ok"))
        status = report_failure(json_get_boolean(report, "intact")
                                    ? "the retained events are intact, but %s"
                                    : "the audit log does not verify: %s",
                                json_get_string(json_object_get(report, "problem"), "text"));
    json_decref(report);
    json_decref(action.arguments);
    return status;
}

const struct command verify_command = {
    .name = "verify",
    .operands = "[HEAD]",
    .summary = "Check that no audit event was edited, removed or reordered",
    .example = "sendonce verify --head \"$(cat head-of-last-month)\"",
    .action = "verify",
    .run = run_verify,
};
