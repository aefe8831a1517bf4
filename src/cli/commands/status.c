/* `sendonce status`: counts, upstream health, and items that need operator action. */
#include <stdio.h>

#include <sendonce/admin/call.h>
#include <sendonce/cli/action.h>

#include "../table.h"
#include <sendonce/cli/commands.h>

/* Appends "12 sent, 1 held" for the members that are not zero. */
static void append_counts(struct buffer *out, json_t *counts)
{
    const char *name = nullptr;
    json_t *count = nullptr;
    json_object_foreach (counts, name, count) {
        if (!json_integer_value(count))
            continue;
        buffer_append_string(out, out->length ? ", " : "");
        buffer_append_count(out, json_integer_value(count));
        buffer_format(out, " %s", name);
        if (json_integer_value(count) == 1 && out->data[out->length - 1] == 's')
            buffer_truncate(out, out->length - 1);
    }
    if (!out->length)
        buffer_append_string(out, "none");
}

static void add_relay(struct table *table, const json_t *status, const struct config *config)
{
    size_t relays = json_array_size(json_object_get(status, "relays"));
    bool running = json_get_boolean(status, "running");
    table_add_cell(table, STYLE_BOLD, "Relay");
    buffer_append_string(&table->pending_text, running  ? "running"
                                               : relays ? "not running here"
                                                        : "not running");
    if (config->ledger)
        buffer_format(&table->pending_text, "; %zu relay%s on the ledger", relays,
                      get_plural_suffix((int64_t)relays));
    table_commit_cell(table, running ? STYLE_GOOD : STYLE_WARNING);
    table_add_cell(table, STYLE_BOLD, "Data");
    table_add_cell(table, STYLE_PLAIN, config->data_dir);
}

static void add_age(struct table *table, const char *label, const char *time)
{
    if (!*time)
        return;
    table_add_cell(table, STYLE_BOLD, label);
    append_age(&table->pending_text, time);
    table_commit_cell(table, STYLE_PLAIN);
}

static void add_named_entries(struct table *table, const char *label, const json_t *entries,
                              bool all)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *party = json_array_get(entries, i);
        if (!all && json_has_string(party, "state", "ok"))
            continue;
        table_add_cell(table, STYLE_BOLD, label);
        buffer_format(&table->pending_text, "%s: %s", json_get_string(party, "name"),
                      json_get_string(party, "state"));
        if (*json_get_string(party, "since")) {
            buffer_append_string(&table->pending_text, " for ");
            append_age(&table->pending_text, json_get_string(party, "since"));
        }
        if (json_has_string(party, "state", "paused"))
            buffer_format(&table->pending_text, " by %s", json_get_string(party, "actor"));
        buffer_append_string(&table->pending_text, ", ");
        buffer_append_count(&table->pending_text, json_get_integer(party, "queued"));
        buffer_append_string(&table->pending_text, " queued");
        bool is_stalled = json_get_boolean(party, "stalled");
        buffer_append_string(&table->pending_text, is_stalled ? ", not draining" : "");
        table_commit_cell(table, is_stalled ? STYLE_WARNING
                                            : style_for_keyword(json_get_string(party, "state")));
    }
}

static void print_attention(const json_t *status)
{
    const json_t *attention = json_object_get(status, "attention");
    bool stopped =
        !json_get_boolean(status, "running") && !json_array_size(json_object_get(status, "relays"));
    putchar('\n');
    if (!stopped && !json_array_size(attention)) {
        print_line(STYLE_GOOD, "Nothing needs attention.");
        return;
    }
    print_line(STYLE_WARNING, "Needs attention");
    if (stopped)
        print_paragraph(2, "The relay is not running, so no mail is accepted or sent");
    for (size_t i = 0; i < json_array_size(attention); i++) {
        const json_t *item = json_array_get(attention, i);
        print_paragraph(2, json_get_string(item, "text"));
        if (*json_get_string(item, "command"))
            print_line(STYLE_COMMAND, "      %s", json_get_string(item, "command"));
    }
}

static void print_status(json_t *status, void *config)
{
    struct table table = {.columns = 2};
    add_relay(&table, status, config);
    table_add_cell(&table, STYLE_BOLD, "Mail");
    append_counts(&table.pending_text, json_object_get(status, "counts"));
    table_commit_cell(&table, STYLE_PLAIN);
    table_add_cell(&table, STYLE_BOLD, "Last 24 hours");
    append_counts(&table.pending_text, json_object_get(status, "day"));
    table_commit_cell(&table, STYLE_PLAIN);
    add_age(&table, "Oldest hold", json_get_string(status, "oldest_hold"));
    add_age(&table, "Oldest queued", json_get_string(status, "oldest_queued"));
    add_named_entries(&table, "Upstream", json_object_get(status, "upstreams"), true);
    add_named_entries(&table, "Client", json_object_get(status, "clients"), false);
    table_print(&table);
    print_attention(status);
}

static int run_status(struct invocation *invocation)
{
    struct config *config = invocation_load_config(invocation);
    if (!config)
        return EXIT_FAILED;
    json_auto_t *arguments = command_build_arguments(invocation, nullptr);
    struct command_action action = {.name = "status",
                                    .arguments = arguments,
                                    .handle_object = invocation->json ? nullptr : print_status,
                                    .context = config};
    int status = command_run_action(invocation, config, &action);
    config_release(&config);
    return status;
}

const struct command status_command = {
    .name = "status",
    .summary = "Show counts, upstream health and what needs attention",
    .example = "sendonce status",
    .action = "status",
    .run = run_status,
};
