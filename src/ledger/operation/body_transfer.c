/* Moves large bodies to and from PostgreSQL, on connections of their own. */
#include "body_transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <sendonce/base/os.h>

#include "../ledger_state.h"
#include "../store.h"
#include "body.h"

static constexpr int PARTS_PER_QUERY = 8;

/* Deletes the uploads for which `condition` holds, with their parts. */
#define DELETE_UPLOADS(condition)                                                                  \
    "WITH deleted AS (DELETE FROM body_uploads WHERE " condition " RETURNING file)"                \
    " DELETE FROM body_parts WHERE file = ANY (ARRAY(SELECT file FROM deleted))"

struct transfer {
    const char *data_dir;
    const struct body *body;
    int file; /* The result of a download: a descriptor, or a negated errno value. */
};

void transfer_pool_destroy(struct transfer_pool *pool)
{
    for (size_t i = 0; i < pool->idle.count; i++)
        db_close(&pool->idle.items[i]);
    array_destroy(&pool->idle);
    pthread_mutex_destroy(&pool->mutex);
}

/* Runs `step` on an idle or a new connection, and again if the idle one had been lost. */
static bool run_transfer(struct ledger *ledger,
                         void (*step)(struct db *db, struct transfer *transfer),
                         struct transfer *transfer, struct error *error)
{
    struct transfer_pool *pool = &ledger->transfers;
    pthread_mutex_lock(&pool->mutex);
    struct db *db = pool->idle.count ? pool->idle.items[--pool->idle.count] : nullptr;
    pthread_mutex_unlock(&pool->mutex);
    if (!db)
        db = database_open(&ledger->options, true, error);
    if (!db)
        return false;

    bool succeeded = false;
    for (int try_count = 0; try_count == 0 || (try_count == 1 && db->has_conflict); try_count++) {
        db_begin_autocommit(db);
        step(db, transfer);
        succeeded = db_end(db, error);
    }
    pthread_mutex_lock(&pool->mutex);
    array_push(&pool->idle, db);
    pthread_mutex_unlock(&pool->mutex);
    return succeeded;
}

static void upload_parts(struct db *db, struct transfer *transfer)
{
    struct error error;
    db_write(db, "INSERT INTO body_uploads (file) VALUES (?1)", DB_TEXT(transfer->body->file));
    if (body_store_parts(db, transfer->data_dir, transfer->body, &error) != BODY_COMPLETE)
        db_fail(db, "%s", error.text);
}

bool body_upload(struct ledger *ledger, const struct body *body, struct error *error)
{
    struct transfer transfer = {.data_dir = ledger->options.data_dir, .body = body};
    return run_transfer(ledger, upload_parts, &transfer, error) ||
           error_set(error, "cannot store the message: %s", error->text);
}

void body_keep_upload(struct batch *batch, const struct body *body)
{
    db_write(batch_get_db(batch), "SELECT keep_upload(?1)", DB_TEXT(body->file));
}

void body_discard_upload(struct batch *batch, const struct body *body)
{
    db_write(batch_get_db(batch), DELETE_UPLOADS("file = ?1"), DB_TEXT(body->file));
}

static void delete_expired_uploads(struct db *db, struct transfer *)
{
    db_write(db, DELETE_UPLOADS("started < now() - interval '1 hour'"));
}

bool body_remove_expired_uploads(struct ledger *ledger, struct error *error)
{
    return !ledger->options.url || run_transfer(ledger, delete_expired_uploads, nullptr, error);
}

/* Returns 0 or an errno value. Missing parts make the file short, which its reader reports. */
static int write_parts(struct db *db, const struct body *body, int file)
{
    int64_t size = 0;
    for (int64_t part_count = 0; size < body->size;) {
        int64_t previous_count = part_count;
        struct db_rows rows =
            db_query(db,
                     "SELECT bytes FROM body_parts WHERE file = ?1"
                     " AND part >= ?2 AND part < ?2 + ?3 ORDER BY part",
                     DB_TEXT(body->file), DB_NUMBER(part_count), DB_NUMBER(PARTS_PER_QUERY));
        for (; db_next(&rows); part_count++) {
            size += (int64_t)db_get_blob(&rows, 0).length;
            if (!write_all(file, db_get_blob(&rows, 0))) {
                int error_number = errno;
                db_finish(&rows);
                return error_number;
            }
        }
        if (part_count - previous_count < PARTS_PER_QUERY)
            break;
    }
    return 0;
}

static void download_parts(struct db *db, struct transfer *transfer)
{
    if (transfer->file > 0)
        close(transfer->file);
    int file = open(transfer->data_dir, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    if (file < 0)
        file = open(P_tmpdir, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    int error_number = file < 0 ? errno : write_parts(db, transfer->body, file);
    if (error_number && file >= 0)
        close(file);
    transfer->file = error_number ? -error_number : file;
}

int body_download(struct ledger *ledger, const struct body *body, struct error *error)
{
    struct transfer transfer = {.data_dir = ledger->options.data_dir, .body = body};
    bool succeeded = run_transfer(ledger, download_parts, &transfer, error);
    if (succeeded && transfer.file >= 0)
        return transfer.file;
    error_set(error, "cannot copy the stored message out: %s",
              succeeded ? strerror(-transfer.file) : error->text);
    if (transfer.file > 0)
        close(transfer.file);
    return -1;
}

void body_fetch(struct ledger_reader *reader, struct body *body)
{
    if (!reader->db->shared || body->copy)
        return;
    struct transfer transfer = {.data_dir = reader->data_dir, .body = body};
    download_parts(reader->db, &transfer);
    body->copy = transfer.file;
}
