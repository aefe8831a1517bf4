/* `sendonce backup` and `sendonce restore`. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include <sendonce/admin/ledger_options.h>
#include <sendonce/cli/action.h>
#include <sendonce/cli/terminal.h>
#include <sendonce/ledger/backup.h>
#include <sendonce/ledger/migrate.h>

#include <sendonce/base/progress.h>
#include <sendonce/cli/commands.h>

static volatile sig_atomic_t interrupted;

static void on_interrupt(int)
{
    interrupted = true;
}

static bool show_progress(const char *doing, int64_t done, int64_t total)
{
    progress_show(doing, done, total);
    return !interrupted;
}

/* Runs `work` so that a signal or a file size limit makes it fail and clean up, since a partial
 * file is large and contains mail. */
static bool run_interruptible_copy(bool (*work)(struct backup *backup, struct error *error),
                                   struct backup *backup, struct error *error)
{
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGINT, on_interrupt);
    signal(SIGTERM, on_interrupt);
    bool done = work(backup, error);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    progress_clear();
    return done;
}

static int create_backup(struct invocation *invocation, struct config *config,
                         struct backup *backup)
{
    struct error error;
    if (!run_interruptible_copy(ledger_back_up, backup, &error))
        return report_failure("%s", error.text);

    if (invocation->json)
        printf("{\"operations\":%" PRId64 ",\"seq\":%" PRId64 ",\"bytes\":%" PRId64
               ",\"damaged\":%" PRId64 "}\n",
               backup->operations, backup->seq, backup->bytes, backup->damaged);
    else
        print_line(STYLE_GOOD, "Backed up %" PRId64 " operation%s to %s (%.1f MB).",
                   backup->operations, get_plural_suffix(backup->operations), backup->path,
                   (double)backup->bytes / MEGABYTE);

    struct command_action note = {.name = "backup",
                                  .arguments = json_pack("{sI}", "seq", (json_int_t)backup->seq)};
    arguments_set(note.arguments, "file", backup->path);
    if (command_run_action(invocation, config, &note) != EXIT_DONE)
        print_notice("Warning: the backup was written, but the audit log has no record of it.");
    json_decref(note.arguments);
    return EXIT_DONE;
}

static int restore_backup(struct invocation *invocation, struct config *config,
                          struct backup *backup)
{
    struct error error;
    if (!run_interruptible_copy(ledger_restore, backup, &error))
        return report_failure("%s", error.text);
    struct migration_request move = {.target = backup->ledger};
    bool in_place = !config->ledger || ledger_migrate(&move, &error);
    progress_clear();
    if (!in_place)
        return report_failure(
            "%s\nThe backup is restored in %s, and `sendonce migrate` moves it on", error.text,
            config->data_dir);
    if (config->ledger && !ledger_clear_restored(backup, &error))
        print_notice("Warning: a copy of the mail is left in %s: %s", config->data_dir, error.text);

    if (invocation->json) {
        printf("{\"operations\":%" PRId64 ",\"held\":%" PRId64 ",\"unknown\":%" PRId64
               ",\"damaged\":%" PRId64 "}\n",
               backup->operations, backup->held, backup->unknown, backup->damaged);
        return EXIT_DONE;
    }
    print_line(STYLE_GOOD, "Restored %" PRId64 " operation%s to %s.", backup->operations,
               get_plural_suffix(backup->operations),
               config->ledger ? "PostgreSQL" : config->data_dir);
    if (backup->held)
        print_line(STYLE_WARNING,
                   "%" PRId64 " may have been sent since the backup, and must be decided: "
                   "sendonce held --held-for restored",
                   backup->held);
    if (backup->unknown)
        print_line(STYLE_WARNING,
                   "%" PRId64 " had no answer from the upstream, and must be settled: "
                   "sendonce held --held-for unknown",
                   backup->unknown);
    print_line(STYLE_PLAIN, "Repeat any erasure, pause or token revocation made since the backup.");
    return EXIT_DONE;
}

static int run_backup(struct invocation *invocation)
{
    if (invocation->operand_count != 1 || !*invocation->operands[0] ||
        span_equal_ignore_case(span_from_string(invocation->operands[0]), "-"))
        return report_usage_error(invocation, "%s takes the name of one file",
                                  invocation->command->name);
    struct config *config = invocation_load_config(invocation);
    if (!config)
        return EXIT_FAILED;
    struct backup backup = {.ledger = ledger_options_from_config(config),
                            .path = invocation->operands[0],
                            .force = invocation_has_flag(invocation, "force"),
                            .progress = show_progress};
    int status = (invocation->command == &backup_command ? create_backup : restore_backup)(
        invocation, config, &backup);
    config_release(&config);
    return status;
}

const struct command backup_command = {
    .name = "backup",
    .operands = "FILE",
    .summary = "Copy the ledger and its bodies to one file, even while mail flows",
    .example = "sendonce backup \"/var/backups/sendonce-$(date +%F).db\"",
    .options =
        (const struct command_option[]){
            {"force", nullptr, "Replace the file if it exists"},
            {},
        },
    .run = run_backup,
};

const struct command restore_command = {
    .name = "restore",
    .operands = "FILE",
    .summary = "Start an empty ledger from a backup, with its unfinished mail held",
    .example = "sendonce restore /var/backups/sendonce-2027-01-02.db",
    .options =
        (const struct command_option[]){
            {"force", nullptr, "Restore it even if a body or the audit log is damaged"},
            {},
        },
    .requires_valid_config = true,
    .run = run_backup,
};
