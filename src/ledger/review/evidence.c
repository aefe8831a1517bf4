/* Evidence that an upstream has a message. It settles only the attempt and recipients it names. */
#include <sendonce/ledger/evidence.h>

#include <string.h>
#include <sys/param.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/json.h>
#include <sendonce/base/memory.h>

#include "../audit/append.h"
#include "../ledger_state.h"
#include "../operation/rows.h"
#include "../operation/save.h"
#include "../queue/outcome.h"
#include "delivery_event.h"
#include "evidence_target.h"

/* Mail waits for the commit that it shares with evidence, so each commit takes a bounded part. */
static constexpr int64_t CHUNK_DURATION_MS = 2;
static constexpr size_t MIN_CHUNK_ITEMS = 8;
static constexpr size_t MAX_CHUNK_ITEMS = 128;
/* Each chunk loads every recipient, so a long list gets larger chunks: at most this many. */
static constexpr size_t MAX_CHUNKS_PER_RECIPIENT_LIST = 8;

static const struct state sent = {STATUS_SENT, REASON_NONE};

const char *evidence_result_to_string(enum evidence_result result)
{
    static const char *const names[] = {
        [EVIDENCE_SETTLED] = "settled",   [EVIDENCE_PENDING] = "kept",
        [EVIDENCE_RECORDED] = "recorded", [EVIDENCE_NOT_NEEDED] = "not-needed",
        [EVIDENCE_NO_MATCH] = "no-match",
    };
    return names[result];
}

static bool awaits_evidence(const struct recipient *recipient)
{
    return recipient->unknown_attempt && !state_is_settled(recipient->state);
}

/* Returns the recipients that have evidence for the attempt that they await it for. */
static struct position_list find_proved_positions(struct batch *batch,
                                                  const struct operation *operation)
{
    struct position_list positions = {};
    size_t first = 0;
    while (first < operation->recipient_count && !awaits_evidence(&operation->recipients[first]))
        first++;
    if (first == operation->recipient_count)
        return positions;
    struct db_rows rows =
        db_query(batch_get_db(batch),
                 "SELECT position, attempt FROM evidence WHERE operation = ?1 ORDER BY position",
                 DB_NUMBER(operation->number));
    while (db_next(&rows)) {
        size_t position = (size_t)db_get_integer(&rows, 0);
        if (position < operation->recipient_count &&
            awaits_evidence(&operation->recipients[position]) &&
            operation->recipients[position].unknown_attempt == db_get_integer(&rows, 1))
            array_push(&positions, position);
    }
    return positions;
}

/* A released copy can be settled until a relay claims it. */
static bool can_settle(const struct operation *operation, const struct recipient *recipient,
                       int attempt)
{
    bool is_being_sent = recipient->state.status == STATUS_QUEUED && operation->claimed &&
                         !recipient_awaits_resend(recipient);
    return recipient->unknown_attempt == attempt && !state_is_settled(recipient->state) &&
           !is_being_sent;
}

static bool was_sent_again(struct batch *batch, const struct operation *operation,
                           const struct recipient *recipient, int attempt, int64_t started)
{
    return recipient->releases && (recipient->attempt > attempt || operation->claimed) &&
           db_query_number(batch_get_db(batch),
                           "SELECT count(*) FROM events"
                           " WHERE operation = ?1 AND event = 'released' AND time >= ?2",
                           DB_NUMBER(operation->number), DB_NUMBER(started));
}

static void record_for_recipients(struct batch *batch, struct evidence_target *target,
                                  const struct position_list *positions, struct evidence *evidence)
{
    struct operation *operation = target->operation;
    int attempt = target->attempt;
    bool in_flight = target->in_flight;
    struct buffer *detail = nullptr;
    bool settled = false;
    bool second_copy = false;
    for (size_t i = 0; i < positions->count; i++) {
        size_t position = positions->items[i];
        struct recipient *recipient = &operation->recipients[position];
        evidence->result = EVIDENCE_NOT_NEEDED;
        if (target->entries[position].has_evidence)
            continue;
        target->entries[position].has_evidence = true;
        db_write(batch_get_db(batch), "INSERT INTO evidence VALUES (?1, ?2, ?3)",
                 DB_NUMBER(operation->number), DB_NUMBER(attempt), DB_NUMBER(position));
        if (!detail) {
            detail = audit_begin_event(batch, AUDIT_EVIDENCE, operation, evidence->actor);
            json_write_open(detail, "recipients", '[');
        }
        json_write_string(detail, nullptr, recipient->address);
        if (can_settle(operation, recipient, attempt)) {
            recipient_set_state(batch, recipient, sent, nullptr);
            settled = true;
        } else if (!in_flight) {
            second_copy |=
                was_sent_again(batch, operation, recipient, attempt, target->unknown.started);
        }
    }
    if (!detail)
        return;

    evidence->result = settled     ? EVIDENCE_SETTLED
                       : in_flight ? EVIDENCE_PENDING
                                   : EVIDENCE_RECORDED;
    json_write_close(detail, ']');
    audit_add_logged_field(batch, "attempt", evidence->attempt_id);
    audit_add_logged_field(batch, "source", evidence->source);
    audit_add_logged_field(batch, "result", evidence_result_to_string(evidence->result));
    json_write_string(detail, "evidence", evidence->text);
    json_write_boolean(detail, "second_copy", second_copy);
    audit_end_event(batch);
    if (settled) {
        target->is_unsaved = true;
        batch_increment_counter(batch, operation->client, COUNTER_SENT);
    }
}

static void record_delivery(struct batch *batch, const struct evidence_target *target,
                            size_t position, struct evidence *evidence)
{
    struct operation *operation = target->operation;
    const struct recipient *recipient = &operation->recipients[position];
    /* The text of an event may contain the address, so an erased recipient gets none. */
    if (!recipient->address[0])
        return;
    const char *upstream = evidence->upstream ? evidence->upstream : operation->upstream;
    bool is_new = delivery_event_record(batch, operation, position, upstream, evidence);
    if (evidence->result == EVIDENCE_NO_MATCH || evidence->result == EVIDENCE_NOT_NEEDED)
        evidence->result = is_new ? EVIDENCE_RECORDED : EVIDENCE_NOT_NEEDED;
}

static void apply_to_unknown_attempt(struct batch *batch, struct evidence_target *target,
                                     const struct position_list *positions,
                                     struct evidence *evidence)
{
    if (evidence->upstream && strcmp(evidence->upstream, target->unknown.upstream) != 0)
        return;
    record_for_recipients(batch, target, positions, evidence);
    for (size_t i = 0; evidence->delivery && i < positions->count; i++)
        record_delivery(batch, target, positions->items[i], evidence);
}

static void apply_to_completed_attempt(struct batch *batch, struct evidence_target *target,
                                       const struct position_list *positions,
                                       struct evidence *evidence)
{
    if (!evidence->delivery) {
        evidence->result = EVIDENCE_NOT_NEEDED;
        return;
    }
    if (evidence->upstream && !evidence_target_was_routed_to(batch, target, evidence->upstream))
        return;
    for (size_t i = 0; i < positions->count; i++) {
        const struct recipient *recipient = &target->operation->recipients[positions->items[i]];
        /* Only a recipient's last attempt is stored, and a named one may have had earlier ones. */
        bool is_last_attempt =
            recipient->attempt == target->attempt || recipient->keyed_attempt == target->attempt;
        if (evidence->recipient ? recipient->attempt >= target->attempt
                                : is_last_attempt && recipient->state.status == STATUS_SENT)
            record_delivery(batch, target, positions->items[i], evidence);
    }
}

static void apply_to_target(struct batch *batch, struct evidence_target *target,
                            struct evidence *evidence)
{
    evidence->result = EVIDENCE_NO_MATCH;
    struct position_list positions = evidence_target_find_positions(target, evidence->recipient);
    if (target->unknown.positions)
        apply_to_unknown_attempt(batch, target, &positions, evidence);
    else if (target->attempt < target->next_attempt)
        apply_to_completed_attempt(batch, target, &positions, evidence);
    array_destroy(&positions);
}

struct evidence_cursor {
    struct evidence **next;
    size_t remaining_count;
};

/* Providers report each recipient separately, so consecutive items for one attempt load it once. */
static void apply_chunk(struct batch *batch, void *argument)
{
    struct evidence_cursor *cursor = argument;
    int64_t deadline_ms = clock_monotonic_ms() + CHUNK_DURATION_MS;
    struct evidence_target target = {};
    size_t min_count = MIN_CHUNK_ITEMS;
    for (size_t count = 0; cursor->remaining_count; count++) {
        struct evidence *item = *cursor->next;
        bool is_same_attempt = count && strcmp(item->attempt_id, cursor->next[-1]->attempt_id) == 0;
        if (count >= (is_same_attempt ? min_count : MIN_CHUNK_ITEMS) &&
            (count >= MAX_CHUNK_ITEMS || clock_monotonic_ms() >= deadline_ms))
            break;
        if (!is_same_attempt) {
            evidence_target_close(batch, &target);
            target = evidence_target_load(batch, item->attempt_id);
            size_t recipient_count = target.operation ? target.operation->recipient_count : 0;
            min_count = MAX(MIN_CHUNK_ITEMS, recipient_count / MAX_CHUNKS_PER_RECIPIENT_LIST);
        }
        apply_to_target(batch, &target, item);
        cursor->next++;
        cursor->remaining_count--;
    }
    evidence_target_close(batch, &target);
}

void evidence_apply(struct batch *batch, struct evidence *evidence)
{
    apply_chunk(batch, &(struct evidence_cursor){&evidence, 1});
}

void apply_pending_evidence(struct batch *batch, struct operation *operation)
{
    struct buffer *detail = nullptr;
    int attempt = 0;
    struct position_list positions = find_proved_positions(batch, operation);
    for (size_t i = 0; i < positions.count; i++) {
        struct recipient *recipient = &operation->recipients[positions.items[i]];
        if (!detail) {
            detail = audit_begin_event(batch, AUDIT_EVIDENCE, operation, RELAY_ACTOR);
            json_write_open(detail, "recipients", '[');
        }
        attempt = recipient->unknown_attempt;
        json_write_string(detail, nullptr, recipient->address);
        recipient_set_state(batch, recipient, sent, nullptr);
    }
    array_destroy(&positions);
    if (!detail)
        return;
    char id[ATTEMPT_ID_SIZE];
    json_write_close(detail, ']');
    audit_add_logged_field(batch, "attempt", attempt_id_format(operation->id, attempt, id));
    audit_add_logged_field(batch, "source", "earlier evidence");
    audit_add_logged_field(batch, "result", evidence_result_to_string(EVIDENCE_SETTLED));
    json_write_string(detail, "evidence", "It came while the message was being sent.");
    audit_end_event(batch);
    batch_increment_counter(batch, operation->client, COUNTER_SENT);
}

/* Returns pointers to `items`, grouped by attempt and otherwise in order. The caller frees it. */
static struct evidence **group_by_attempt(struct evidence *items, size_t count)
{
    json_auto_t *groups = json_object();
    for (size_t i = 0; i < count; i++) {
        if (!json_object_get(groups, items[i].attempt_id))
            json_object_set_new_nocheck(groups, items[i].attempt_id, json_array());
        json_array_append_new(json_object_get(groups, items[i].attempt_id),
                              json_integer((json_int_t)i));
    }
    struct evidence **grouped = memory_allocate(count, sizeof(struct evidence *));
    struct evidence **end = grouped;
    for (void *group = json_object_iter(groups); group;
         group = json_object_iter_next(groups, group)) {
        const json_t *indexes = json_object_iter_value(group);
        for (size_t i = 0; i < json_array_size(indexes); i++)
            *end++ = &items[json_integer_value(json_array_get(indexes, i))];
    }
    return grouped;
}

bool ledger_record_evidence(struct ledger *ledger, struct evidence *items, size_t count,
                            struct error *error)
{
    AUTO_FREE struct evidence **grouped = group_by_attempt(items, count);
    for (struct evidence_cursor cursor = {grouped, count}; cursor.remaining_count;)
        if (!ledger_call(ledger, apply_chunk, &cursor, error))
            return false;
    return true;
}
