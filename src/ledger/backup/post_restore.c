/* The first start after a restore. The backup has no record of later deliveries, so unfinished mail
 * is held and unused approvals are voided. */
#include <sendonce/base/os.h>
#include <sendonce/base/progress.h>

#include "../ledger_state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../audit/append.h"
#include "../operation/body_files.h"
#include "../operation/rebuild.h"
#include "../operation/rows.h"
#include "../operation/save.h"
#include "../salvage/damage.h"
#include "post_restore.h"

static constexpr int OPERATIONS_PER_BATCH = 1000;
static constexpr int64_t BODY_BYTES_PER_BATCH = 16 * MEGABYTE;

/* An `unknown` hold stays, so that evidence can still settle it. A draft does not stay
 * `unapproved`, since approving it again would send it without a warning. */
static bool may_have_been_sent(const struct recipient *recipient)
{
    struct state state = recipient->state;
    return !state_is_settled(state) &&
           !(state.status == STATUS_HELD &&
             (state.reason == REASON_UNKNOWN || state.reason == REASON_RESTORED));
}

static void hold_operation(struct batch *batch, int64_t number)
{
    struct operation *operation = operation_load(batch->reader, number);
    bool held = false;
    for (size_t i = 0; operation && i < operation->recipient_count; i++) {
        struct recipient *recipient = &operation->recipients[i];
        if (may_have_been_sent(recipient)) {
            recipient_set_state(batch, recipient, (struct state){STATUS_HELD, REASON_RESTORED},
                                "it may have been sent after the backup was made");
            held = true;
        }
    }
    if (held) {
        struct buffer *detail = audit_begin_event(batch, AUDIT_HELD, operation, RELAY_ACTOR);
        audit_add_logged_field(batch, "reason", reason_to_string(REASON_RESTORED));
        audit_add_changed_recipients(detail, operation);
        audit_end_event(batch);
        batch_increment_counter(batch, operation->client, COUNTER_HELD);
        operation->claimed = false;
        operation_save(batch, operation);
    }
    operation_free(&operation);
}

static int64_t find_next_unfinished(struct db *db, int64_t after)
{
    return db_query_number(
        db,
        "SELECT min(operation) FROM ("
        " SELECT min(operation) AS operation FROM queue WHERE operation > ?1 UNION ALL"
        " SELECT min(operation) FROM exceptions WHERE status = 'held' AND operation > ?1 UNION ALL"
        " SELECT min(operation) FROM exceptions WHERE status = 'failed' AND operation > ?1"
        ") AS firsts",
        DB_NUMBER(after));
}

/* Pruning removes the details of an operation's events, so no pruned operation is returned. */
static int64_t find_next_rebuildable(struct db *db, int64_t after)
{
    int64_t unfinished = find_next_unfinished(db, after);
    int64_t logged = db_query_number(db,
                                     "SELECT operation FROM events WHERE operation > ?1"
                                     " AND detail IS NOT NULL AND actor LIKE 'client:%'"
                                     " ORDER BY operation LIMIT 1",
                                     DB_NUMBER(after));
    return logged && (!unfinished || logged < unfinished) ? logged : unfinished;
}

static bool write_parts(struct db *db, const char *name, FILE *file)
{
    bool written = true;
    struct db_rows rows =
        db_query(db, "SELECT bytes FROM body_parts WHERE file = ?1 ORDER BY part", DB_TEXT(name));
    while (db_next(&rows)) {
        struct span part = db_get_blob(&rows, 0);
        written &= fwrite(part.data, 1, part.length, file) == part.length;
    }
    return written && fflush(file) == 0 && fdatasync(fileno(file)) == 0;
}

/* A backup stores large bodies as rows. Converts one back to a file, and adds its size to
 * `*byte_count`. Returns false if none is left. */
static bool unpack_body(struct db *db, int directory, int64_t *byte_count)
{
    char name[BODY_NAME_SIZE] = "";
    struct db_rows rows = db_query(db, "SELECT file FROM body_parts LIMIT 1");
    while (db_next(&rows))
        if (is_valid_body_file_name(db_get_text(&rows, 0)))
            memcpy(name, db_get_text(&rows, 0), sizeof name);
        else
            db_fail(db,
                    "invalid body file name in body_parts.file: expected 32 hexadecimal digits");
    if (!*name)
        return false;

    unlinkat(directory, name, 0);
    int descriptor = file_create_with_owner(directory, name, O_WRONLY | O_EXCL);
    FILE *file = descriptor < 0 ? nullptr : fdopen(descriptor, "w");
    if (!file || !write_parts(db, name, file))
        db_fail(db, "cannot restore a body: %s", strerror(errno));
    else
        *byte_count += ftell(file);
    if (file)
        fclose(file);
    db_write(db, "DELETE FROM body_parts WHERE file = ?1", DB_TEXT(name));
    return true;
}

/* Returns false if no body was left. */
static bool unpack_bodies(struct db *db, int directory, struct restore_position *position)
{
    int64_t initial_count = position->body_count;
    for (int64_t byte_count = 0;
         byte_count < BODY_BYTES_PER_BATCH && unpack_body(db, directory, &byte_count);)
        progress_show("Restoring bodies", ++position->body_count, 0);
    if (position->body_count == initial_count)
        return false;
    if (fsync(directory) != 0)
        db_fail(db, "cannot restore a body: %s", strerror(errno));
    return true;
}

void restore_step(struct batch *batch, struct restore_position *position)
{
    struct db *db = batch_get_db(batch);
    if (!db->shared && unpack_bodies(db, batch->ledger->body_directory, position))
        return;
    int64_t *cursor = &position->operation;
    progress_show("Holding unfinished mail", *cursor, batch->reader->metadata.operation);
    /* Rows that a corrupt page lost are rebuilt, or retries of their mail would be sent. */
    bool may_lack_rows = damage_needs_force(db);
    for (int i = 0; i < OPERATIONS_PER_BATCH; i++) {
        *cursor = (may_lack_rows ? find_next_rebuildable : find_next_unfinished)(db, *cursor);
        if (*cursor) {
            if (may_lack_rows)
                (void)operation_rebuild_rows(batch, *cursor, "its row was on a corrupt page");
            hold_operation(batch, *cursor);
            continue;
        }
        struct buffer *detail = audit_begin_event(batch, AUDIT_RESTORED, nullptr, RELAY_ACTOR);
        json_write_integer(
            detail, "void_approvals",
            db_query_number(db, "SELECT count(DISTINCT approval) FROM unused_approvals"));
        audit_end_event(batch);
        db_write(db, "UPDATE approvals SET ended_by = '" RELAY_ACTOR "'"
                     " WHERE number IN (SELECT approval FROM unused_approvals)");
        db_write(db, "DELETE FROM unused_approvals");
        /* A sign-in link may have been used, or a session closed, after the backup. */
        db_write(db, "DELETE FROM credentials WHERE kind <> 'token'");
        db_write(db, "UPDATE head SET standing = 'live'");
        batch->reader->metadata.mode = LEDGER_MODE_LIVE;
        return;
    }
}
