/* Begins a batch on a shared database, with all of its predictable reads in two round trips. */
#include "shared_batch.h"

#include "ledger_state.h"
#include "store.h"
#include "submit/prefetch.h"

/* PostgreSQL's lock table has 64 entries for each of `max_connections` by default. */
static constexpr size_t MAX_LOCKED_DIGESTS = 512;

static bool can_be_concurrent(const struct ledger *ledger, const struct request_list *requests)
{
    for (const struct task *task = requests->first; task; task = task->next)
        if (!CONTAINER_OF(task, struct ledger_request, done)->kind->is_concurrent)
            return false;
    return ledger->lease.relay && ledger->generation == ledger->batch.reader->metadata.generation;
}

static void begin_transaction(struct batch *batch, const struct request_list *requests,
                              const struct prefetch *prefetch)
{
    bool is_concurrent = can_be_concurrent(batch->ledger, requests) &&
                         prefetch->locked_digests.count <= MAX_LOCKED_DIGESTS;
    const struct db_reservation reservation = {db_array_get_value(&prefetch->locked_digests),
                                               prefetch->submissions.count};
    db_begin_async(batch_get_db(batch), is_concurrent ? &reservation : nullptr);
}

/* Makes the batch's operations follow those that other relays' running batches may store. */
static void use_reserved_numbers(struct batch *batch, struct db_rows counted_recipients)
{
    struct ledger_metadata *metadata = &batch->reader->metadata;
    int64_t first_number = db_get_reserved_number(batch_get_db(batch));
    flood_load_prefetched(batch, counted_recipients, first_number);
    if (first_number)
        metadata->operation = first_number - 1;
    batch->metadata_at_begin = *metadata;
}

void shared_batch_begin(struct batch *batch, const struct request_list *requests, bool is_retry)
{
    struct ledger *ledger = batch->ledger;
    struct db *db = batch_get_db(batch);
    int64_t generation = ledger->generation;
    struct prefetch prefetch = prefetch_list_digests(batch, requests);
    batch_reset(batch);
    if (is_retry)
        db_begin(db, true);
    else
        begin_transaction(batch, requests, &prefetch);

    struct db_rows metadata = reader_query_metadata(batch->reader);
    relay_query_leases(batch);
    prefetch_query_digests(batch, &prefetch);
    struct db_rows counted_recipients =
        prefetch.submissions.count ? flood_query_recipients(batch) : (struct db_rows){};
    struct db_rows partitions =
        db->is_concurrent ? claims_query_partitions(batch) : (struct db_rows){};

    reader_read_metadata(batch->reader, metadata);
    batch_load_state(batch);
    use_reserved_numbers(batch, counted_recipients);
    /* The digests depend on the ignore lists. */
    if (generation != ledger->generation) {
        prefetch_destroy(&prefetch);
        prefetch = prefetch_list_digests(batch, requests);
        prefetch_query_digests(batch, &prefetch);
    }
    prefetch_query_history(batch, &prefetch);
    prefetch_destroy(&prefetch);
    claims_prefetch(batch, partitions);
    batch->failed_at_begin = db->failed;
}
