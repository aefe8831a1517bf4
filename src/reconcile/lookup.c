/* Queries each evidence source in order, for the recipients that earlier sources left held. */
#include <sendonce/reconcile/lookup.h>

#include "source.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <sendonce/base/memory.h>
#include <sendonce/ledger/evidence.h>
#include <sendonce/mail/idn.h>
#include <sendonce/reconcile/reconcile.h>

atomic_bool lookups_cancelled;

static const struct evidence_source *const sources[] = {&imap_source, &command_source};

static const char *const result_names[] = {
    [QUERY_ERROR] = "error",
    [QUERY_NOT_FOUND] = "not-found",
    [QUERY_FOUND] = "found",
};

bool upstream_has_source(const struct upstream_config *upstream)
{
    for (size_t i = 0; upstream && i < COUNT_OF(sources); i++)
        if (sources[i]->is_configured(&upstream->reconcile))
            return true;
    return false;
}

/* Returns an object with the key of each address in the array `addresses`. */
static json_t *make_address_set(const json_t *addresses)
{
    json_t *set = json_object();
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        AUTO_FREE char *key = idn_make_address_key(json_string_value(json_array_get(addresses, i)));
        json_object_set_new_nocheck(set, key, json_true());
    }
    return set;
}

static bool contains_address(const json_t *set, const char *address)
{
    AUTO_FREE char *key = idn_make_address_key(address);
    return json_object_get(set, key);
}

/* Appends the evidence that `query` found to `evidence_items`. */
static void collect_evidence(const struct reconcile_run *run, const struct evidence_source *source,
                             const struct evidence_query *query,
                             struct evidence_list *evidence_items)
{
    struct evidence item = {
        .attempt_id = query->attempt->attempt_id,
        .upstream = query->attempt->upstream,
        .source = source->name,
        .text = query->note,
        .actor = run->actor,
    };
    if (!query->recipients)
        array_push(evidence_items, item);

    json_auto_t *listed = make_address_set(query->recipients);
    struct operation *operation = query->attempt->operation;
    for (size_t i = 0; i < operation->recipient_count; i++) {
        struct recipient *recipient = &operation->recipients[i];
        if (!unresolved_holds_recipient(query->attempt, recipient) ||
            (query->recipients && !contains_address(listed, recipient->address)))
            continue;
        recipient->state = (struct state){STATUS_SENT, REASON_NONE};
        item.recipient = recipient->address;
        if (query->recipients)
            array_push(evidence_items, item);
    }
}

static bool record_results(struct reconcile_run *run, const struct evidence_source *source,
                           const struct evidence_query *queries, size_t count, struct error *error)
{
    struct lookup *lookups = memory_allocate(count, sizeof *lookups);
    struct evidence_list evidence_items = {};
    for (size_t i = 0; i < count; i++) {
        lookups[i] = (struct lookup){queries[i].attempt, source->name,
                                     result_names[queries[i].result], queries[i].note};
        if (queries[i].result == QUERY_FOUND)
            collect_evidence(run, source, &queries[i], &evidence_items);
    }
    bool recorded =
        ledger_record_lookups(run->ledger, run->actor, lookups, count, error) &&
        ledger_record_evidence(run->ledger, evidence_items.items, evidence_items.count, error) &&
        (!run->recorded || run->recorded(run, lookups, count));
    array_destroy(&evidence_items);
    free(lookups);
    return recorded;
}

static bool query_source(struct reconcile_run *run, const struct evidence_source *source,
                         struct evidence_query *queries, size_t count, struct error *error)
{
    if (run->may_query && !run->may_query(run))
        return false;
    source->query(&run->context, queries, count);

    /* A cancelled lookup is not recorded, and runs again after the restart. */
    const atomic_bool *cancel = run->context.cancel;
    bool recorded =
        !(cancel && atomic_load(cancel)) && record_results(run, source, queries, count, error);
    for (size_t i = 0; i < count; i++) {
        free(queries[i].note);
        json_decref(queries[i].recipients);
    }
    return recorded;
}

static bool run_source(struct reconcile_run *run, const struct evidence_source *source,
                       struct unresolved_attempts *attempts, struct error *error)
{
    struct evidence_query *queries = memory_allocate(source->max_count, sizeof *queries);
    bool should_continue = true;
    for (size_t next = 0; should_continue && next < attempts->count;) {
        size_t count = 0;
        for (; next < attempts->count && count < source->max_count; next++) {
            struct unresolved_attempt *attempt = &attempts->items[next];
            if (!strcmp(attempt->upstream, run->context.upstream->name) &&
                unresolved_holds_any(attempt))
                queries[count++] = (struct evidence_query){.attempt = attempt};
        }
        should_continue = !count || query_source(run, source, queries, count, error);
    }
    free(queries);
    return should_continue;
}

bool reconcile_run_lookups(struct reconcile_run *run, struct unresolved_attempts *attempts,
                           struct error *error)
{
    error->text[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (sources[i]->is_configured(&run->context.upstream->reconcile) &&
            !run_source(run, sources[i], attempts, error))
            return false;
    return true;
}

bool reconcile_test_sources(struct config *config, const struct upstream_config *upstream,
                            struct error *report)
{
    const struct query_context context = {.config = config, .upstream = upstream};
    bool all_passed = true;
    report->text[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        struct error outcome;
        if (!sources[i]->is_configured(&upstream->reconcile))
            continue;
        all_passed &= sources[i]->test_source(&context, &outcome);
        error_set(report, "%s%s%s: %s", report->text, report->text[0] ? "; " : "", sources[i]->name,
                  outcome.text);
    }
    return all_passed;
}
