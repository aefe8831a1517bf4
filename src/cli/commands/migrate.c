/* `sendonce migrate`: moves the SQLite ledger to PostgreSQL. */
#include <inttypes.h>
#include <stdio.h>

#include <sendonce/admin/ledger_options.h>
#include <sendonce/base/progress.h>
#include <sendonce/cli/commands.h>
#include <sendonce/cli/terminal.h>
#include <sendonce/ledger/migrate.h>

static int migrate_ledger(const struct invocation *invocation, const struct config *config)
{
    if (!config->ledger)
        return report_failure("set `ledger = \"postgresql://…\"` in the settings first; the SQLite "
                              "ledger in %s is moved there",
                              config->data_dir);
    struct migration_request move = {.target = ledger_options_from_config(config)};
    struct error error;
    bool moved = ledger_migrate(&move, &error);
    progress_clear();
    if (!moved)
        return report_failure("%s", error.text);

    if (invocation->json) {
        printf("{\"operations\":%" PRId64 ",\"events\":%" PRId64 "}\n", move.operations,
               move.events);
    } else {
        print_line(STYLE_GOOD,
                   "Moved %" PRId64 " operation%s and %" PRId64 " event%s to PostgreSQL.",
                   move.operations, get_plural_suffix(move.operations), move.events,
                   get_plural_suffix(move.events));
        print_line(STYLE_PLAIN, "The SQLite ledger can no longer send. It still holds the mail, so "
                                "once `sendonce verify` passes, remove");
        print_line(STYLE_PLAIN, "ledger.db and bodies/ from %s.", config->data_dir);
    }
    return EXIT_DONE;
}

static int run_migrate(struct invocation *invocation)
{
    struct config *config = invocation_load_config(invocation);
    int status = config ? migrate_ledger(invocation, config) : EXIT_FAILED;
    config_release(&config);
    return status;
}

const struct command migrate_command = {
    .name = "migrate",
    .summary = "Move the SQLite ledger to the PostgreSQL database that `ledger` names",
    .example = "sendonce migrate -c /etc/sendonce/sendonce.conf",
    .requires_valid_config = true,
    .run = run_migrate,
};
