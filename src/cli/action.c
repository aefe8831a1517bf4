/* Running an admin action from a command. */
#include <sendonce/cli/action.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sendonce/admin/ledger_options.h>
#include <sendonce/base/json.h>
#include <sendonce/base/json_scanner.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/progress.h>
#include <sendonce/base/text.h>
#include <sendonce/cli/options.h>
#include <sendonce/cli/terminal.h>

#include "choices.h"

struct action_execution {
    struct admin_call call;
    struct command_action *action;
};

static bool print_bytes(struct admin_call *call, struct span bytes)
{
    progress_clear();
    return fwrite(bytes.data, 1, bytes.length, stdout) == bytes.length ||
           error_set(&call->error, "cannot write the output: %s", strerror(errno));
}

/* Writes `bytes` unchanged to a pipe or file. On a terminal, control characters are replaced with
 * JSON-compatible escapes. */
static bool print_escaped_bytes(struct admin_call *call, struct span bytes)
{
    static int is_terminal = -1;
    if (is_terminal < 0)
        is_terminal = isatty(STDOUT_FILENO);
    if (!is_terminal)
        return print_bytes(call, bytes);
    AUTO_BUFFER escaped = {};
    size_t start = 0;
    for (size_t at = 0; at < bytes.length; at++) {
        char byte = bytes.data[at];
        if (byte != '\r' && byte != '\n' && byte != '\t')
            continue;
        text_append_escaped(&escaped, (struct span){bytes.data + start, at - start});
        buffer_append(&escaped, &byte, byte != '\r');
        start = at + 1;
    }
    text_append_escaped(&escaped, (struct span){bytes.data + start, bytes.length - start});
    bool printed = print_bytes(call, buffer_get_span(&escaped));
    return printed;
}

static bool handle_object(struct admin_call *call, struct span text)
{
    struct command_action *action = CONTAINER_OF(call, struct action_execution, call)->action;
    if (!action->handle_object)
        return print_escaped_bytes(call, text) && print_bytes(call, span_from_string("\n"));
    json_t *object = json_load_object(text);
    if (!object)
        return error_set(&call->error, "the ledger holds a damaged record; run `sendonce verify`");
    action->handle_object(object, action->context);
    json_decref(object);
    return true;
}

static bool handle_bytes(struct admin_call *call, struct span bytes)
{
    struct command_action *action = CONTAINER_OF(call, struct action_execution, call)->action;
    return action->handle_bytes ? action->handle_bytes(bytes, action->context, &call->error)
                                : print_escaped_bytes(call, bytes);
}

static bool show_progress(struct admin_call *call, int64_t done, int64_t total)
{
    struct command_action *action = CONTAINER_OF(call, struct action_execution, call)->action;
    if (action->progress_label)
        progress_show(action->progress_label, done, total);
    return true;
}

/* Reports `error`, with its parameter (`held_for`) spelled as the option (--held-for) if the
 * command has one. Returns the exit status. */
static int report_action_error(const struct invocation *invocation, enum admin_result result,
                               const struct error *error)
{
    const struct command *command = invocation->command;
    AUTO_BUFFER text = {};
    for (const struct command_option *option = options_list(command); option && option->name;
         option++) {
        const struct action_parameter *parameter = options_find_parameter(command, option->name);
        if (error->code != ERROR_INVALID_PARAMETER || !parameter ||
            strcmp(parameter->name, error->parameter) != 0)
            continue;
        buffer_format(&text, "--%s %s", option->name, error_get_description(error));
        choices_suggest(&text, command, option->name,
                        invocation_get_option(invocation, option->name));
    }
    const char *message = text.length ? text.data : error->text;
    return result == ADMIN_INVALID ? report_usage_error(invocation, "%s", message)
                                   : report_failure("%s", message);
}

static bool is_ledger_missing(const struct config *config)
{
    struct ledger_options options = ledger_options_from_config(config);
    return ledger_is_missing(&options);
}

/* Without this warning, a wrong --data or user would look like a relay with no mail. */
static void warn_if_ledger_missing(const struct config *config)
{
    static bool checked;
    if (!checked && is_ledger_missing(config))
        print_notice("There is no ledger in %s yet. -c FILE or --data DIR names another.",
                     config->data_dir);
    checked = true;
}

/* Only a warning: a filter may name a client or upstream that is no longer configured. */
static void warn_about_unknown_names(const struct invocation *invocation,
                                     const struct config *config)
{
    static bool checked;
    if (checked)
        return;
    checked = true;
    const char *client = invocation_get_option(invocation, "client");
    const char *upstream = invocation_get_option(invocation, "upstream");
    struct error error;
    if (client && !config_find_client(config, client, &error))
        print_notice("Note: %s", error.text);
    if (upstream && config->upstream_count && !config_find_upstream(config, upstream, &error))
        print_notice("Note: %s", error.text);
}

int command_run_action(struct invocation *invocation, struct config *config,
                       struct command_action *action)
{
    struct action_execution execution = {
        .call = {.config = config,
                 .arguments = action->arguments,
                 .started = invocation->started,
                 .yield = handle_object,
                 .yield_bytes = handle_bytes,
                 .progress = show_progress},
        .action = action,
    };
    if (action->needs_ledger && is_ledger_missing(config))
        return report_failure("there is no ledger in %s; -c FILE or --data DIR names another",
                              config->data_dir);
    if (!admin_is_write_action(action->name))
        warn_if_ledger_missing(config);
    enum admin_result result = admin_dispatch(action->name, &execution.call);
    progress_clear();
    action->summary = execution.call.summary;
    if (result != ADMIN_DONE)
        return report_action_error(invocation, result, &execution.call.error);
    warn_about_unknown_names(invocation, config);
    return EXIT_DONE;
}

int command_run_action_with_config(struct invocation *invocation, struct command_action *action)
{
    struct config *config = invocation_load_config(invocation);
    int status = config ? command_run_action(invocation, config, action) : EXIT_FAILED;
    config_release(&config);
    return status;
}

void action_keep_object(json_t *object, void *kept)
{
    *(json_t **)kept = json_incref(object);
}

static void forward_object(json_t *object, void *context)
{
    void (**show)(const json_t *) = context;
    (*show)(object);
}

int command_run_and_print(struct invocation *invocation, const char *action, json_t *arguments,
                          void (*show)(const json_t *object))
{
    struct command_action request = {.name = action,
                                     .arguments = arguments,
                                     .handle_object =
                                         invocation->json || !show ? nullptr : forward_object,
                                     .context = &show,
                                     .progress_label = "Working"};
    int status = command_run_action_with_config(invocation, &request);
    json_decref(request.summary);
    json_decref(arguments);
    return status;
}

json_t *argument_string(const char *text)
{
    return json_string_from_span(span_from_string(text));
}

void arguments_set_search_words(json_t *arguments, const struct invocation *invocation)
{
    AUTO_BUFFER words = {};
    for (size_t i = 0; i < invocation->operand_count; i++)
        buffer_format(&words, "%s%s", i ? " " : "", invocation->operands[i]);
    arguments_set(arguments, "q", words.data);
}

void arguments_set(json_t *arguments, const char *name, const char *text)
{
    if (text)
        json_object_set_new(arguments, name, argument_string(text));
}

static json_t *clean_value(json_t *value)
{
    if (json_is_string(value))
        return argument_string(json_string_value(value));
    if (!json_is_array(value))
        return json_incref(value);
    json_t *array = json_array();
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_append_new(array, argument_string(json_string_value(json_array_get(value, i))));
    return array;
}

json_t *command_build_arguments(const struct invocation *invocation, const char *const *except)
{
    json_t *arguments = json_object();
    for (const struct command_option *option = options_list(invocation->command);
         option && option->name; option++) {
        json_t *value = json_object_get(invocation->options, option->name);
        for (size_t i = 0; except && except[i]; i++)
            if (strcmp(except[i], option->name) == 0)
                value = nullptr;
        if (!value)
            continue;
        char *name = string_copy(option->name);
        for (char *dash = name; (dash = strchr(dash, '-'));)
            *dash = '_';
        json_object_set_new(arguments, name, clean_value(value));
        free(name);
    }
    return arguments;
}
