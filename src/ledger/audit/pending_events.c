/* A concurrent batch's audit events. */
#include "../batch.h"

void pending_events_add(struct batch *batch, const struct chain_link *link, struct span salt)
{
    const struct operation *operation = batch->operation;
    AUTO_BUFFER link_bytes = {};
    chain_encode_link(&link_bytes, link);
    const struct db_value values[PENDING_COLUMN_COUNT] = {
        [PENDING_LINK] = DB_BLOB(link_bytes.data, link_bytes.length),
        [PENDING_EVENT] = DB_TEXT(batch->event),
        [PENDING_OPERATION] = DB_OPTIONAL(operation ? operation->number : 0),
        [PENDING_ID] = DB_TEXT(operation ? operation->id : nullptr),
        [PENDING_ACTOR] = DB_TEXT(batch->actor),
        [PENDING_DETAIL] = DB_TEXT(batch->detail.data),
        [PENDING_SALT] = DB_BLOB(salt.data, salt.length),
    };
    for (enum pending_column column = 0; column < PENDING_COLUMN_COUNT; column++)
        db_array_append(&batch->pending_events.columns[column], values[column]);
    batch_get_db(batch)->changed = true;
}

void pending_events_write(struct batch *batch, int64_t last_operation)
{
    const struct ledger_metadata *metadata = &batch->reader->metadata;
    const struct db_array *columns = batch->pending_events.columns;
    batch->pending_events.previous_seq = db_write_returning(
        batch_get_db(batch),
        "SELECT finish_batch(?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
        DB_NUMBER(last_operation), DB_NUMBER(metadata->wall), DB_NUMBER(metadata->clock),
        DB_NUMBER(metadata->stored.boot_id), DB_NUMBER(metadata->stored.uptime_ms),
        db_array_get_value(&columns[PENDING_LINK]), db_array_get_value(&columns[PENDING_EVENT]),
        db_array_get_value(&columns[PENDING_OPERATION]), db_array_get_value(&columns[PENDING_ID]),
        db_array_get_value(&columns[PENDING_ACTOR]), db_array_get_value(&columns[PENDING_DETAIL]),
        db_array_get_value(&columns[PENDING_SALT]));
}

static void insert_log_seqs(struct batch *batch, int64_t previous_seq)
{
    const struct pending_events *events = &batch->pending_events;
    struct buffer log = {};
    size_t copied_length = 0;
    for (size_t i = 0; i < events->log_offsets.count; i++) {
        size_t offset = events->log_offsets.items[i];
        buffer_append(&log, batch->log.data + copied_length, offset - copied_length);
        buffer_append_string(&log, " seq=");
        buffer_append_number(&log, previous_seq + 1 + (int64_t)i);
        copied_length = offset;
    }
    buffer_append(&log, batch->log.data + copied_length, batch->log.length - copied_length);
    buffer_destroy(&batch->log);
    batch->log = log;
}

void pending_events_finish(struct batch *batch)
{
    struct pending_events *events = &batch->pending_events;
    if (events->log_offsets.count && db_next(&events->previous_seq))
        insert_log_seqs(batch, db_get_integer(&events->previous_seq, 0));
    db_finish(&events->previous_seq);
    array_destroy(&events->log_offsets);
    for (enum pending_column column = 0; column < PENDING_COLUMN_COUNT; column++)
        db_array_destroy(&events->columns[column]);
}
