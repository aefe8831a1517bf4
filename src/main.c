/* The command table and the program's entry point. */
#ifdef HAVE_CONFIG_H
#include "config.h"
#endif

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/progress.h>
#include <sendonce/base/text.h>
#include <sendonce/cli/terminal.h>
#include <sendonce/reconcile/reconcile.h>

#include <sendonce/cli/commands.h>
#include <sendonce/cli/complete.h>
#include <sendonce/cli/options.h>

static const struct command_entry {
    const struct command *command;
    const char *heading;  /* Starts a section of the overview. */
    bool ignores_sigpipe; /* For commands that use sockets. The others exit on a closed pipe. */
} entries[] = {
    {&serve_command, .heading = "Run", .ignores_sigpipe = true},
    {&demo_command, .ignores_sigpipe = true},
    {&check_command, .ignores_sigpipe = true},
    {&sendmail_command, .ignores_sigpipe = true},
    {&status_command, .heading = "Look"},
    {.command = &held_command},
    {.command = &list_command},
    {.command = &show_command},
    {.command = &diff_command},
    {.command = &console_command},
    {&release_command, .heading = "Decide"},
    {.command = &mark_sent_command},
    {.command = &discard_command},
    {.command = &retry_command},
    {.command = &assign_command},
    {.command = &note_command},
    {.command = &rule_command},
    {&reconcile_command, .ignores_sigpipe = true},
    {&hash_command, .heading = "Approve and audit"},
    {.command = &approve_command},
    {.command = &withdraw_command},
    {.command = &approvals_command},
    {.command = &log_command},
    {.command = &export_command},
    {.command = &verify_command},
    {&pause_command, .heading = "Operate"},
    {.command = &resume_command},
    {.command = &token_command},
    {.command = &passwd_command},
    {.command = &backup_command},
    {.command = &restore_command},
    {.command = &prune_command},
    {.command = &erase_command},
    {.command = &migrate_command},
};

static void print_overview(FILE *out)
{
    fputs("sendonce is an SMTP relay that suppresses repeated mail, and holds mail whose\n"
          "acceptance is unknown.\n\n"
          "Usage: sendonce COMMAND [OPTIONS]\n",
          out);
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        const struct command *command = entries[i].command;
        if (entries[i].heading)
            fprintf(out, "\n%s\n", entries[i].heading);
        fprintf(out, "  %-11s %s\n", command->name, command->summary);
    }
    fputs("\n`sendonce COMMAND --help` shows a command's options and an example.\n"
          "New here? Try `sendonce demo`.\n",
          out);
}

/* Returns a hint for a command name that other programs use, or nullptr. A spelling suggestion
 * would mislead for these: `reload` is not `release`. */
static const char *get_command_hint(const char *name)
{
    static const struct {
        const char *names[3];
        const char *hint;
    } hints[] = {
        {{"start", "run"}, "`sendonce serve` runs the relay"},
        {{"stop", "restart"}, "SIGTERM or `systemctl stop sendonce` stops the relay"},
        {{"reload"},
         "SIGHUP or `systemctl reload sendonce` makes the relay read its settings again"},
        {{"search", "find"}, "`sendonce list WORD…` finds mail"},
        {{"queue", "mailq"}, "`sendonce list --status queued` shows the queue"},
        {{"delete", "remove", "reject"}, "`sendonce discard` discards mail"},
    };
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        for (size_t j = 0; j < COUNT_OF(hints[i].names) && hints[i].names[j]; j++)
            if (strcmp(hints[i].names[j], name) == 0)
                return hints[i].hint;
    return nullptr;
}

/* Returns the entry for `name`, or reports an error and returns nullptr. */
static const struct command_entry *find_command(const char *name)
{
    struct spelling_suggestion nearest = {.input = name};
    suggestion_add_candidate(&nearest, *name == '-' ? "--help" : "help");
    suggestion_add_candidate(&nearest, *name == '-' ? "--version" : "version");
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        if (strcmp(entries[i].command->name, name) == 0)
            return &entries[i];
        suggestion_add_candidate(&nearest, entries[i].command->name);
    }
    const char *hint = get_command_hint(name);
    if (hint)
        report_failure("there is no command \"%s\"; %s", name, hint);
    else if (nearest.name)
        report_failure("there is no command \"%s\"; did you mean `%s`?", name, nearest.name);
    else
        report_failure("there is no command \"%s\"; `sendonce --help` lists them", name);
    return nullptr;
}

/* `arguments[0]` is the command's name. */
static int run_command(int count, char **arguments, const struct command_entry *entry)
{
    static char output[64 << 10];
    if (!entry)
        return EXIT_USAGE;
    if (entry->ignores_sigpipe)
        signal(SIGPIPE, SIG_IGN);
    else if (!isatty(STDOUT_FILENO))
        setvbuf(stdout, output, _IOFBF, sizeof output);
    struct invocation invocation = {
        .command = entry->command, .options = json_object(), .started = clock_monotonic_ms()};
    progress_start();
    int status = EXIT_DONE;
    if (options_parse(&invocation, count, arguments, &status))
        status = entry->command->run(&invocation);
    json_decref(invocation.options);
    return status;
}

static bool is_help_argument(const char *word)
{
    return word &&
           (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0);
}

static int print_help(const char *name)
{
    const struct command_entry *entry = name ? find_command(name) : nullptr;
    if (entry)
        options_print_help(entry->command);
    else if (!name)
        print_overview(stdout);
    return entry || !name ? EXIT_DONE : EXIT_USAGE;
}

static int complete_arguments(int count, char **words)
{
    const struct command *commands[COUNT_OF(entries) + 1] = {};
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        commands[i] = entries[i].command;
    return complete_line(commands, count, words);
}

static int dispatch_command(int count, char **arguments)
{
    if (strcmp(program_invocation_short_name, "sendmail") == 0)
        return run_command(count, arguments, find_command("sendmail"));
    if (count > 2 && strcmp(arguments[1], "--complete") == 0)
        return complete_arguments(count - 2, arguments + 2);

    int name_index = 1 + options_count_leading(count - 1, arguments + 1);
    if (name_index >= count) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    char *name = arguments[name_index];
    if (strcmp(name, "--version") == 0 || strcmp(name, "version") == 0) {
        puts("sendonce " PACKAGE_VERSION);
        return EXIT_DONE;
    }
    if (is_help_argument(name))
        return print_help(is_help_argument(arguments[name_index + 1]) ? nullptr
                                                                      : arguments[name_index + 1]);

    memmove(arguments + 2, arguments + 1, (size_t)(name_index - 1) * sizeof *arguments);
    arguments[1] = name;
    return run_command(count - 1, arguments + 1, find_command(name));
}

/* Opens /dev/null on closed standard descriptors. Otherwise the ledger could be opened as
 * descriptor 1 or 2, and output would corrupt it. */
static void fill_standard_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            abort();
}

/* The errno of the first failed write to standard output. stdio keeps only a flag. */
static int output_error;

static ssize_t write_output(void *, const char *bytes, size_t length)
{
    size_t offset = 0;
    while (offset < length) {
        ssize_t written = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, bytes + offset, length - offset));
        if (written < 0) {
            output_error = output_error ? output_error : errno;
            break;
        }
        offset += (size_t)written;
    }
    return (ssize_t)offset;
}

static void record_output_errors(void)
{
    stdout = fopencookie(nullptr, "w", (cookie_io_functions_t){.write = write_output});
    if (!stdout)
        abort();
    setvbuf(stdout, nullptr, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF, 0);
}

int main(int count, char **arguments)
{
    reconcile_run_if_child(count, arguments);
    fill_standard_descriptors();
    record_output_errors();
    umask(077);
    int status = dispatch_command(count, arguments);
    fflush(stdout);
    if (output_error && output_error != EPIPE && status == EXIT_DONE)
        return report_failure("cannot write the output: %s", strerror(output_error));
    return status;
}
