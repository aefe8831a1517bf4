/* Loads the attempt that evidence names, and finds its recipients by address. */
#include "evidence_target.h"

#include <string.h>

#include <sendonce/base/json.h>
#include <sendonce/base/memory.h>
#include <sendonce/mail/idn.h>

#include "../ledger_state.h"
#include "../operation/save.h"

static bool load_intent(struct batch *batch, const struct operation *operation,
                        struct unknown_attempt *unknown)
{
    struct db_rows rows = db_query(
        batch_get_db(batch),
        "SELECT via, intent FROM queue WHERE operation = ?1 AND intent IS NOT NULL AND resend = 0",
        DB_NUMBER(operation->number));
    if (db_next(&rows))
        *unknown = (struct unknown_attempt){.upstream = string_copy(db_get_text(&rows, 0)),
                                            .positions = string_copy(db_get_text(&rows, 1))};
    db_finish(&rows);
    return unknown->positions;
}

/* Returns true if the intent in `target->unknown` is that of `target->attempt` or of its retry. */
static bool is_intent_of_attempt(const struct evidence_target *target)
{
    const struct operation *operation = target->operation;
    if (target->attempt == target->next_attempt)
        return true;
    const char *list = target->unknown.positions;
    for (size_t position; positions_next(&list, operation->recipient_count, &position);)
        if (operation->recipients[position].keyed_attempt != target->attempt)
            return false;
    return true;
}

static void load_positions(struct batch *batch, struct evidence_target *target)
{
    size_t count = target->operation->recipient_count;
    target->entries = memory_allocate(count, sizeof *target->entries);
    const char *list = target->unknown.positions;
    if (!list) {
        for (size_t position = 0; position < count; position++)
            array_push(&target->positions, position);
        return;
    }
    for (size_t position; positions_next(&list, count, &position);)
        array_push(&target->positions, position);
    struct db_rows rows = db_query(
        batch_get_db(batch), "SELECT position FROM evidence WHERE operation = ?1 AND attempt = ?2",
        DB_NUMBER(target->operation->number), DB_NUMBER(target->attempt));
    while (db_next(&rows))
        if ((size_t)db_get_integer(&rows, 0) < count)
            target->entries[db_get_integer(&rows, 0)].has_evidence = true;
}

struct evidence_target evidence_target_load(struct batch *batch, const char *attempt_id)
{
    struct evidence_target target = {};
    char id[ID_SIZE];
    struct error unused;
    if (attempt_id_parse(attempt_id, id, &target.attempt))
        target.operation =
            operation_load(batch->reader, operation_find(batch->reader, id, &unused));
    if (!target.operation)
        return target;
    target.next_attempt = operation_get_next_attempt(target.operation);
    target.in_flight = target.operation->claimed &&
                       load_intent(batch, target.operation, &target.unknown) &&
                       is_intent_of_attempt(&target);
    if (!target.in_flight) {
        unknown_attempt_destroy(&target.unknown);
        unknown_attempt_load(batch, target.operation->number, target.attempt, &target.unknown);
    }
    load_positions(batch, &target);
    return target;
}

void evidence_target_close(struct batch *batch, struct evidence_target *target)
{
    if (target->is_unsaved)
        operation_save(batch, target->operation);
    unknown_attempt_destroy(&target->unknown);
    operation_free(&target->operation);
    array_destroy(&target->positions);
    free(target->entries);
    json_decref(target->position_by_address);
    json_decref(target->upstreams);
}

static void index_addresses(struct evidence_target *target)
{
    target->position_by_address = json_object();
    for (size_t i = target->positions.count; i-- > 0;) {
        size_t position = target->positions.items[i];
        AUTO_FREE char *key = idn_make_address_key(target->operation->recipients[position].address);
        target->entries[position].next_spelling =
            (size_t)json_get_integer(target->position_by_address, key);
        json_object_set_new_nocheck(target->position_by_address, key,
                                    json_integer((json_int_t)position));
    }
}

struct position_list evidence_target_find_positions(struct evidence_target *target,
                                                    const char *address)
{
    struct position_list found = {};
    if (!address) {
        for (size_t i = 0; i < target->positions.count; i++)
            array_push(&found, target->positions.items[i]);
        return found;
    }
    if (!target->position_by_address)
        index_addresses(target);
    AUTO_FREE char *key = idn_make_address_key(address);
    const json_t *first = json_object_get(target->position_by_address, key);
    if (!first)
        return found;
    /* Positions ascend. The comparison also ends the loop if a damaged list repeats one. */
    for (size_t position = (size_t)json_integer_value(first);;
         position = target->entries[position].next_spelling) {
        array_push(&found, position);
        if (target->entries[position].next_spelling <= position)
            return found;
    }
}

/* After a failover or a change of routes, only the operation's attempts name the upstream. */
bool evidence_target_was_routed_to(struct batch *batch, struct evidence_target *target,
                                   const char *upstream)
{
    if (strcmp(target->operation->upstream, upstream) == 0)
        return true;
    if (!target->upstreams) {
        target->upstreams = json_object();
        struct db_rows rows = db_query(batch_get_db(batch),
                                       "SELECT decompress(detail) FROM events WHERE operation = ?1"
                                       " AND event = 'attempt' AND detail IS NOT NULL",
                                       DB_NUMBER(target->operation->number));
        while (db_next(&rows)) {
            json_auto_t *detail = json_loads(db_get_text(&rows, 0), 0, nullptr);
            json_object_set_new(target->upstreams, json_get_string(detail, "upstream"),
                                json_true());
        }
    }
    return json_object_get(target->upstreams, upstream);
}
