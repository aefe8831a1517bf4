/* Opens and closes the ledger: the data directory, its lock and the writer thread. */
#include "ledger_state.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/progress.h>

#include "backup/post_restore.h"
#include "data_directory.h"
#include "queue/quarantine.h"
#include "salvage/damage.h"
#include "store.h"
#include "submit/history.h"

static constexpr int NAME_DIGEST_SIZE = 8;

/* Returns the name by which a restarted relay recognizes its previous run; no concurrently running
 * relay may have it. A stored name would be copied with the data directory, so it is derived from
 * the lock file's identity and the kernel's boot id. */
static char *create_relay_name(int lock)
{
    struct stat status = {};
    /* With a random name, the next run waits for this run's lease to expire. */
    if (fstat(lock, &status) != 0)
        random_fill(&status.st_ino, sizeof status.st_ino);
    uint64_t identity[] = {(uint64_t)get_boot_id(), status.st_dev, status.st_ino};

    char host[HOST_NAME_MAX + 1] = "";
    char suffix[2 * NAME_DIGEST_SIZE + 1];
    gethostname(host, HOST_NAME_MAX);
    struct digest digest = digest_compute(identity, sizeof identity);
    hex_encode(digest.bytes, NAME_DIGEST_SIZE, suffix);
    return string_format("%s/%s", host, suffix);
}

/* A batch that fails and runs again must start from the same operation. */
struct restore_cursor {
    struct restore_position committed;
    struct restore_position pending;
};

static void continue_restore(struct batch *batch, void *argument)
{
    struct restore_cursor *cursor = argument;
    cursor->pending = cursor->committed;
    if (batch->reader->metadata.mode == LEDGER_MODE_BACKUP)
        restore_step(batch, &cursor->pending);
}

/* The first batch recovers the previous run's work. A restored backup needs more, to hold its mail.
 */
static bool run_first_batches(struct ledger *ledger, struct error *error)
{
    struct batch *batch = &ledger->batch;
    if (batch->reader->metadata.mode == LEDGER_MODE_RETIRED && ledger->options.url)
        return error_set(error,
                         "a move to this database did not finish. Run `sendonce migrate` again");
    if (batch->reader->metadata.mode == LEDGER_MODE_RETIRED)
        return error_set(error,
                         "the ledger in %s was moved to PostgreSQL, and would send its mail again. "
                         "Set `ledger` to that database",
                         ledger->options.data_dir);
    ledger_start_clock(ledger);
    struct restore_cursor cursor = {};
    do {
        if (!isolation_run_step(ledger, continue_restore, &cursor, error))
            return error_set(error, "cannot write to the ledger: %s", error->text);
        cursor.committed = cursor.pending;
    } while (batch->reader->metadata.mode == LEDGER_MODE_BACKUP);
    damage_write_event(ledger);
    if (ledger->options.serving)
        quarantine_check_ledger(ledger);
    return true;
}

static void destroy_ledger(struct ledger *ledger)
{
    struct batch *batch = &ledger->batch;
    reader_close(&batch->reader);
    if (ledger->disk.ledger_file >= 0)
        close(ledger->disk.ledger_file);
    array_destroy(&batch->activities);
    buffer_destroy(&batch->pending_unlinks);
    buffer_destroy(&batch->log);
    buffer_destroy(&batch->detail);
    buffer_destroy(&ledger->acks.pending);
    array_destroy(&ledger->claims.cursors);
    array_destroy(&ledger->claims.new_operations);
    transfer_pool_destroy(&ledger->transfers);
    recipient_cache_destroy(&ledger->recipient_cache);
    conditions_destroy(ledger);
    ignore_lists_destroy(ledger);
    rule_set_destroy(&ledger->rules);
    flood_state_reset(&ledger->floods);
    if (ledger->body_directory >= 0)
        close(ledger->body_directory);
    if (ledger->lock >= 0)
        close(ledger->lock);
    pthread_cond_destroy(&ledger->writer.wake);
    pthread_mutex_destroy(&ledger->writer.mutex);
    pthread_mutex_destroy(&ledger->conditions.mutex);
    free(ledger->lease.name);
    free((char *)ledger->options.data_dir);
    free((char *)ledger->options.url);
    free(ledger);
}

static bool start_writer(struct ledger *ledger, struct error *error)
{
    ledger->lease.name = create_relay_name(ledger->lock);
    ledger->batch.ledger = ledger;
    ledger->batch.reader = reader_open_writable(&ledger->options, error);
    if (!ledger->batch.reader)
        return false;
    if (!sync_directory(ledger->options.data_dir))
        return error_set(error, "cannot sync %s: %s", ledger->options.data_dir, strerror(errno));
    if (!run_first_batches(ledger, error) ||
        !data_directory_record_ledger(ledger->options.data_dir, &ledger->batch.reader->secret,
                                      error))
        return false;
    disk_check_space(ledger);
    int code = pthread_create(&ledger->writer.thread, nullptr, ledger_run_writer, ledger);
    if (code)
        return error_set(error, "cannot start the ledger's thread: %s", strerror(code));
    pthread_setname_np(ledger->writer.thread, "ledger");
    return true;
}

enum ledger_open_result ledger_open(struct ledger **opened, const struct ledger_options *options,
                                    struct error *error)
{
    struct ledger *ledger = NEW(struct ledger);
    ledger->options = *options;
    ledger->options.data_dir = string_copy(options->data_dir);
    ledger->options.url = string_copy(options->url);
    ledger->disk.min_free_space = options->min_free_space;
    ledger->lock = -1;
    ledger->disk.ledger_file = -1;
    ledger->body_directory = -1;
    ledger->generation = -1;
    random_hex(sizeof ledger->body_name_prefix / 2, ledger->body_name_prefix);
    pthread_mutex_init(&ledger->writer.mutex, nullptr);
    pthread_mutex_init(&ledger->conditions.mutex, nullptr);
    pthread_mutex_init(&ledger->transfers.mutex, nullptr);
    pthread_cond_init(&ledger->writer.wake, nullptr);

    enum ledger_open_result result =
        check_data_dir_format(options, error)
            ? data_directory_lock(options->data_dir, &ledger->lock, &ledger->body_directory, error)
            : LEDGER_UNUSABLE;
    if (result == LEDGER_OPENED && !start_writer(ledger, error))
        result = LEDGER_UNUSABLE;
    progress_clear();
    *opened = result == LEDGER_OPENED ? ledger : nullptr;
    if (!*opened)
        destroy_ledger(ledger);
    return result;
}

void ledger_close(struct ledger **pointer)
{
    struct ledger *ledger = *pointer;
    if (!ledger)
        return;
    pthread_mutex_lock(&ledger->writer.mutex);
    ledger->writer.stopping = true;
    pthread_cond_signal(&ledger->writer.wake);
    pthread_mutex_unlock(&ledger->writer.mutex);
    pthread_join(ledger->writer.thread, nullptr);
    destroy_ledger(ledger);
    *pointer = nullptr;
}

const struct ledger_options *ledger_get_options(const struct ledger *ledger)
{
    return &ledger->options;
}
