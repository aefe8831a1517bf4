/* Finds the approvals and pauses that affected an operation. */
#include "related_events.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <sendonce/base/json.h>
#include <sendonce/base/memory.h>
#include <sendonce/ledger/audit_event.h>
#include <sendonce/ledger/condition.h>
#include <sendonce/ledger/queries.h>

struct related_search {
    struct ledger_reader *reader;
    const struct operation *operation;
    struct seq_list *seqs;
    int64_t first_seq; /* The operation's first event. */
    int64_t last_seq;  /* The event that settled it, or the head of the log. */
    bool has_withdrawal;
    /* The last event of the current name before `first_seq`, by scope. */
    int64_t upstream_seq;
    int64_t client_seq;
};

static json_t *parse_detail(const char *detail)
{
    return detail ? json_loads(detail, 0, nullptr) : nullptr;
}

static bool covers_operation(const struct approval_record *approval,
                             const struct operation *operation)
{
    for (size_t i = 0; i < operation->recipient_count; i++)
        if (operation->recipients[i].approval == approval->number)
            return true;
    if (!digest_equal(&approval->hash, &operation->hash))
        return false;
    json_auto_t *detail = parse_detail(approval->detail);
    size_t index = 0;
    const json_t *address = nullptr;
    json_array_foreach (json_object_get(detail, "recipients"), index, address)
        for (size_t i = 0; json_is_string(address) && i < operation->recipient_count; i++)
            if (strcasecmp(json_string_value(address), operation->recipients[i].address) == 0)
                return true;
    return false;
}

static void add_approval(const struct approval_record *approval, void *context)
{
    struct related_search *search = context;
    if (!covers_operation(approval, search->operation))
        return;
    array_push(search->seqs, approval->number);
    search->has_withdrawal |= approval->withdrawn_by != nullptr;
}

static bool add_withdrawal(const struct audit_record *event, void *context)
{
    struct seq_list *seqs = context;
    json_auto_t *detail = parse_detail(event->detail);
    for (size_t i = 0; i < seqs->count; i++)
        if (seqs->items[i] == json_get_integer(detail, "approval")) {
            array_push(seqs, event->seq);
            break;
        }
    return true;
}

static bool store_first_seq(const struct audit_record *event, void *context)
{
    ((struct related_search *)context)->first_seq = event->seq;
    return false;
}

static bool store_last_seq(const struct audit_record *event, void *context)
{
    ((struct related_search *)context)->last_seq = event->seq;
    return audit_is_routine(event->name) || audit_event_parse(event->name) == AUDIT_DELIVERY;
}

static void find_unsettled_range(struct related_search *search)
{
    const struct operation *operation = search->operation;
    struct audit_filter filter = {.operation = operation->number};
    audit_for_each(search->reader, &filter, store_first_seq, search);
    search->last_seq = search->reader->metadata.seq;
    filter.newest_first = true;
    if (state_is_settled(operation_get_state(operation)))
        audit_for_each(search->reader, &filter, store_last_seq, search);
}

static bool add_condition_change(const struct audit_record *event, void *context)
{
    struct related_search *search = context;
    json_auto_t *detail = parse_detail(event->detail);
    bool is_client = json_has_string(detail, "scope", scope_to_string(SCOPE_CLIENT));
    if (!json_has_string(detail, "name",
                         is_client ? search->operation->client : search->operation->upstream))
        return true;
    if (event->seq > search->first_seq)
        array_push(search->seqs, event->seq);
    else
        *(is_client ? &search->client_seq : &search->upstream_seq) = event->seq;
    return true;
}

static void add_condition_changes(struct related_search *search, enum audit_event event)
{
    search->upstream_seq = search->client_seq = 0;
    struct audit_filter filter = {.names = audit_event_to_string(event),
                                  .before = search->last_seq + 1};
    audit_for_each(search->reader, &filter, add_condition_change, search);
}

/* Includes the start of a condition that was already active at the submission. */
static void add_conditions(struct related_search *search, enum audit_event start,
                           enum audit_event end)
{
    add_condition_changes(search, end);
    int64_t upstream_end_seq = search->upstream_seq;
    int64_t client_end_seq = search->client_seq;
    add_condition_changes(search, start);
    if (search->upstream_seq > upstream_end_seq)
        array_push(search->seqs, search->upstream_seq);
    if (search->client_seq > client_end_seq)
        array_push(search->seqs, search->client_seq);
}

void operation_find_related_events(struct ledger_reader *reader, const struct operation *operation,
                                   struct seq_list *seqs)
{
    struct related_search search = {reader, operation, .seqs = seqs};
    approvals_for_each(reader, operation->client, INT64_MAX, INT32_MAX, add_approval, &search);
    if (search.has_withdrawal)
        audit_for_each(reader,
                       &(struct audit_filter){.names = audit_event_to_string(AUDIT_WITHDRAWN)},
                       add_withdrawal, seqs);
    find_unsettled_range(&search);
    add_conditions(&search, AUDIT_PAUSED, AUDIT_RESUMED);
    add_conditions(&search, AUDIT_SUSPENDED, AUDIT_RECOVERED);
    seq_list_sort(seqs);
}
