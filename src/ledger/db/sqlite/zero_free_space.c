/* Zeroes the remnants of deleted rows in SQLite's files.
 *
 * `secure_delete` zeroes rows and free pages. It misses old pages in the WAL, and stale copies of
 * moved rows in the unallocated region of a page. VACUUM would clear those, but blocks all mail
 * meanwhile. So this truncates the WAL and zeroes the unallocated regions, a few pages at a time.
 * SQLite never reads them, so neither readers nor crash recovery are affected. See "B-tree Pages"
 * in SQLite's file format. */
#include "zero_free_space.h"

#include <inttypes.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sqlite3.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>

#include "../../direct_call.h"
#include "../../ledger_state.h"
#include "../../store.h"

static constexpr int64_t STALL_TIMEOUT_MS = 20 * SECOND;
static constexpr int STEP_DELAY_US = 20000;
static constexpr int64_t BYTES_PER_STEP = 4 * MEGABYTE;
static constexpr int MAX_PAGE_SIZE = 65536;

enum page_type {
    PAGE_INDEX_INTERIOR = 2,
    PAGE_TABLE_INTERIOR = 5,
    PAGE_INDEX_LEAF = 10,
    PAGE_TABLE_LEAF = 13,
};

struct zeroing_request {

    sqlite3_file *file;
    int code;
    int64_t page; /* The next, counting from zero. */
    int64_t page_count;
    bool done;
};

static size_t read_uint16(const unsigned char *bytes)
{
    return (size_t)bytes[0] << 8 | bytes[1];
}

/* Between the cell pointers and the cells. Empty unless it is certainly a b-tree page: every other
 * kind starts with a page number. */
static struct span find_unallocated_region(const unsigned char *page, size_t size,
                                           int64_t page_count)
{
    bool leaf = *page == PAGE_INDEX_LEAF || *page == PAGE_TABLE_LEAF;
    bool interior = *page == PAGE_INDEX_INTERIOR || *page == PAGE_TABLE_INTERIOR;
    size_t start = (leaf ? 8 : 12) + 2 * read_uint16(page + 3);
    size_t end = read_uint16(page + 5) ? read_uint16(page + 5) : MAX_PAGE_SIZE;
    if (!(leaf || interior) || (int64_t)*page << 24 <= page_count || start >= end || end > size)
        return (struct span){};
    return (struct span){(const char *)page + start, end - start};
}

static void clear_pages(struct zeroing_request *zeroing, int64_t size)
{
    const sqlite3_io_methods *methods = zeroing->file->pMethods;
    char *page = memory_allocate(2, (size_t)size);
    const char *zeros = page + size;
    for (int i = 0;
         i < BYTES_PER_STEP / size && zeroing->page < zeroing->page_count && !zeroing->code; i++) {
        int64_t offset = zeroing->page++ * size;
        zeroing->code = methods->xRead(zeroing->file, page, (int)size, offset);
        struct span region =
            find_unallocated_region((unsigned char *)page, (size_t)size, zeroing->page_count);
        if (!zeroing->code && region.length && memcmp(region.data, zeros, region.length) != 0)
            zeroing->code = methods->xWrite(zeroing->file, zeros, (int)region.length,
                                            offset + (region.data - page));
    }
    if (!zeroing->code)
        zeroing->code = methods->xSync(zeroing->file, SQLITE_SYNC_NORMAL);
    free(page);
}

/* Uses a short busy timeout, since mail is blocked meanwhile. */
static bool truncate_wal(struct db *db)
{
    char *restore_timeout_sql = string_format(
        "PRAGMA busy_timeout = %" PRId64, db_query_number(db, "SELECT * FROM pragma_busy_timeout"));
    db->driver->script(db, "PRAGMA busy_timeout = 20");
    bool busy = db_query_number(db, "PRAGMA wal_checkpoint(TRUNCATE)");
    db->driver->script(db, restore_timeout_sql);
    free(restore_timeout_sql);
    return !busy && !db->failed;
}

static void run_step(struct ledger *ledger, void *argument)
{
    struct zeroing_request *zeroing = argument;
    struct db *db = ledger->batch.reader->db;
    if (truncate_wal(db)) {
        int64_t size = db_query_number(db, "SELECT * FROM pragma_page_size");
        zeroing->page_count = db_query_number(db, "SELECT * FROM pragma_page_count");
        /* We never turn it on. Its pointer maps could be taken for b-tree pages. */
        if (db_query_number(db, "SELECT * FROM pragma_auto_vacuum") || db->failed)
            zeroing->code = SQLITE_MISMATCH;
        else
            clear_pages(zeroing, size);
        /* A page that stayed in the cache would be written back as it was. */
        db->driver->script(db, "PRAGMA shrink_memory");
        zeroing->done = zeroing->page >= zeroing->page_count;
    }
}

static bool run_steps(struct ledger *ledger, struct zeroing_request *zeroing,
                      struct erasure *erasure, struct error *error)
{

    for (int64_t last_progress_ms = clock_monotonic_ms();
         clock_monotonic_ms() - last_progress_ms < STALL_TIMEOUT_MS;) {
        int64_t before = zeroing->page;
        ledger_call_between_batches(ledger, run_step, zeroing);
        if (zeroing->code)
            return error_set(error, "%s", sqlite3_errstr(zeroing->code));
        if (zeroing->done)
            return true;
        if (!erasure->progress(erasure, zeroing->page, zeroing->page_count))
            return false;
        last_progress_ms = zeroing->page > before ? clock_monotonic_ms() : last_progress_ms;
        if (ledger->options.serving || zeroing->page == before)
            usleep(STEP_DELAY_US);
    }
    return error_set(error, "a long reader, such as a backup, is in the way");
}

bool ledger_zero_free_space(struct ledger *ledger, struct erasure *erasure, struct error *error)
{
    if (ledger->options.url)
        return true;
    /* SQLite opens the file, since closing a descriptor of our own would drop its locks. */
    char *path = string_format("%s/" LEDGER_FILE, ledger->options.data_dir);
    sqlite3 *connection = nullptr;
    struct zeroing_request zeroing = {.page = 1};
    int code = sqlite_connect(path, &connection, SQLITE_OPEN_READWRITE, nullptr);
    if (!code)
        code = sqlite3_file_control(connection, "main", SQLITE_FCNTL_FILE_POINTER, &zeroing.file);

    bool cleared = code ? error_set(error, "%s", sqlite3_errstr(code))
                        : run_steps(ledger, &zeroing, erasure, error);

    sqlite3_close(connection);
    free(path);
    return cleared || error_set(error,
                                "the records are erased, but old copies may remain in " LEDGER_FILE
                                ": %s. Run this again",
                                error->text);
}
