/* Returns the free pages of a SQLite ledger to the file system.
 *
 * VACUUM blocks mail and needs a second copy of the data. `auto_vacuum` needs a VACUUM to turn it
 * on, and adds pointer map writes to every commit. But `secure_delete` fills free pages with zeros,
 * so this punches a hole wherever a block is all zeros. The file reads the same before and after,
 * so neither readers nor crash recovery are affected. */
#include "release_space.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sendonce/base/clock.h>

#include "../../direct_call.h"
#include "../../ledger_state.h"
#include "../../store.h"

#define LEDGER_PATH "../" LEDGER_FILE
/* A hole consists of whole file system blocks, each of which holds one or two pages. */
static constexpr int64_t BLOCK_BYTES = 4096;
static constexpr int64_t CHUNK_BYTES = 64 * BLOCK_BYTES;
static constexpr int64_t STEP_DURATION_US = 2000;
static constexpr int64_t MIN_RELEASED_BYTES = (int64_t)1 << 20;
/* A pass reads the whole file, so it waits until 1/N of the file can be released. */
static constexpr int64_t MIN_FRACTION_DIVISOR = 4;
static constexpr int64_t LOW_SPACE_FRACTION_DIVISOR = 64;

struct release_pass {
    int64_t offset;
    int64_t file_size;
    bool has_more;
};

static int64_t get_allocated_bytes(const struct stat *status)
{
    return status->st_blocks * S_BLKSIZE;
}

int64_t ledger_get_reusable_space(struct ledger *ledger)
{
    struct db *db = batch_get_db(&ledger->batch);
    struct stat status;
    if (db->shared || fstatat(ledger->body_directory, LEDGER_PATH, &status, 0) != 0)
        return 0;
    int64_t free_bytes = db_query_number(
        db, "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size");
    int64_t hole_bytes = MAX(status.st_size - get_allocated_bytes(&status), 0);
    return MAX(free_bytes - hole_bytes, 0);
}

/* Closing any descriptor of the file would drop SQLite's locks, so this one stays open. */
static bool open_ledger_file(struct ledger *ledger, const struct stat *status)
{
    int *file = &ledger->disk.ledger_file;
    struct stat open_status;
    if (*file >= 0 && fstat(*file, &open_status) == 0 && open_status.st_ino != status->st_ino) {
        close(*file);
        *file = -1;
    }
    if (*file < 0)
        *file = openat(ledger->body_directory, LEDGER_PATH, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    return *file >= 0;
}

static void begin_pass(struct ledger *ledger, void *argument)
{
    struct release_pass *pass = argument;
    struct disk_state *disk = &ledger->disk;
    struct stat status;
    if (fstatat(ledger->body_directory, LEDGER_PATH, &status, 0) != 0)
        return;
    int64_t reusable_bytes = ledger_get_reusable_space(ledger);
    disk->unreleasable_bytes = MIN(disk->unreleasable_bytes, reusable_bytes);
    int64_t divisor = disk_is_low(ledger) ? LOW_SPACE_FRACTION_DIVISOR : MIN_FRACTION_DIVISOR;
    pass->has_more = reusable_bytes - disk->unreleasable_bytes >=
                         MAX(get_allocated_bytes(&status) / divisor, MIN_RELEASED_BYTES) &&
                     open_ledger_file(ledger, &status);
    pass->file_size = status.st_size;
    /* The latest zeros are still in the WAL. */
    if (pass->has_more)
        db_query_number(batch_get_db(&ledger->batch), "PRAGMA wal_checkpoint(PASSIVE)");
}

static bool is_zero_block(const char *block)
{
    return !block[0] && memcmp(block, block + 1, BLOCK_BYTES - 1) == 0;
}

/* Returns false at the end of the file, or if the file system cannot punch holes. */
static bool release_chunk(int file, int64_t *offset)
{
    UNINITIALIZED char chunk[CHUNK_BYTES];
    int64_t start = lseek(file, *offset, SEEK_DATA) / BLOCK_BYTES * BLOCK_BYTES;
    int64_t length = start < *offset ? 0 : pread(file, chunk, sizeof chunk, start);
    for (int64_t end = 0; end + BLOCK_BYTES <= length; end += BLOCK_BYTES) {
        int64_t first = end;
        while (end + BLOCK_BYTES <= length && is_zero_block(chunk + end))
            end += BLOCK_BYTES;
        if (end > first && fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     start + first, end - first) != 0)
            return false;
    }
    *offset = start + CHUNK_BYTES;
    return length == CHUNK_BYTES;
}

static void continue_pass(struct ledger *ledger, void *argument)
{
    struct release_pass *pass = argument;
    int64_t deadline_us = clock_monotonic_us() + STEP_DURATION_US;
    do
        pass->has_more = release_chunk(ledger->disk.ledger_file, &pass->offset);
    while (pass->has_more && clock_monotonic_us() < deadline_us);
    if (!pass->has_more)
        ledger->disk.unreleasable_bytes = ledger_get_reusable_space(ledger);
}

void ledger_release_free_pages(struct ledger *ledger, struct prune_request *request)
{
    struct release_pass pass = {};
    if (!ledger->options.url)
        ledger_call_between_batches(ledger, begin_pass, &pass);
    while (pass.has_more && request->progress(request, pass.offset, pass.file_size)) {
        pass.has_more = false;
        ledger_call_between_batches(ledger, continue_pass, &pass);
    }
}
