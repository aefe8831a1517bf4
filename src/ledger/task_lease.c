/* Leases and cursors for background tasks that only one relay may run at a time. */
#include <sendonce/ledger/task_lease.h>

#include "direct_call.h"
#include "ledger_state.h"

struct lease_request {
    const char *name;
    int64_t lease;
    struct db_rows rows; /* One row if the lease was acquired. */
    bool acquired;
};

static void acquire_lease(struct batch *batch, void *argument)
{
    struct lease_request *request = argument;
    db_finish(&request->rows);
    request->rows = db_write_returning(
        batch_get_db(batch),
        "INSERT INTO chores (name, relay, lease) VALUES (?1, ?2, ?4)"
        " ON CONFLICT (name) DO UPDATE SET relay = ?2, lease = ?4"
        " WHERE chores.relay = ?2 OR chores.lease <= ?3"
        " OR NOT EXISTS (SELECT FROM relays WHERE number = chores.relay) RETURNING 1",
        DB_TEXT(request->name), DB_NUMBER(batch->relay), DB_NUMBER(batch_get_time(batch)),
        DB_NUMBER(batch_get_time(batch) + request->lease));
}

static void read_result(struct ledger *, void *argument)
{
    struct lease_request *request = argument;
    request->acquired = db_read_number(&request->rows);
}

bool ledger_acquire_task_lease(struct ledger *ledger, const char *name, int64_t lease)
{
    if (!ledger->options.url)
        return true;
    struct lease_request request = {.name = name, .lease = lease};
    (void)ledger_call_repeatable(ledger, acquire_lease, read_result, &request, &(struct error){});
    /* After a failed commit, the rows are no longer pending, so any thread may free them. */
    db_finish(&request.rows);
    return request.acquired;
}

int64_t task_get_progress(struct ledger_reader *reader, const char *name)
{
    return db_query_number(reader->db, "SELECT progress FROM chores WHERE name = ?1",
                           DB_TEXT(name));
}

void task_save_progress(struct batch *batch, const char *name, int64_t progress)
{
    db_write(batch_get_db(batch),
             "INSERT INTO chores (name, progress) VALUES (?1, ?2)"
             " ON CONFLICT (name) DO UPDATE SET progress = ?2",
             DB_TEXT(name), DB_NUMBER(progress));
}
