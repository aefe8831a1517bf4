/* Applies rules and the recipient limit to a submission. */
#include "../ledger_state.h"
#include "../rules/table.h"
#include "context.h"

void submit_apply_rules(struct submit_context *context)
{
    struct submission *submission = context->submission;
    struct mail_kind mail = {submission->client, submission->sender, submission->subject};
    context->rules = rule_set_match(&context->query.batch->ledger->rules, mail);
    context->client_policy = submission->policy;
    context->policy = *submission->policy;
    rule_matches_apply(&context->rules, &context->policy);
    submission->policy = &context->policy;
}

static int64_t get_rule_number(const struct submit_context *context, enum rule_setting setting)
{
    return context->rules.rules[setting] ? context->rules.rules[setting]->number : 0;
}

/* Returns the number of the rule whose setting produced `result`, or 0. */
static int64_t find_deciding_rule(const struct submit_context *context,
                                  const struct dedup_result *result)
{
    if (result->reason == REASON_UNAPPROVED || result->reason == REASON_LOOP)
        return 0;
    if (result->relation == RELATION_LOOKALIKE)
        return get_rule_number(context, RULE_LOOKALIKES);
    return result->relation == RELATION_CONFLICT ? get_rule_number(context, RULE_ON_CONFLICT) : 0;
}

/* A limit replaces the warning. A zero count means that mail is not counted. */
static struct rate get_threshold(const struct policy *policy)
{
    return policy->recipient_limit.count ? policy->recipient_limit : policy->recipient_warning;
}

static struct recipient_counter get_counter(const struct submit_context *context, size_t index)
{
    return (struct recipient_counter){
        .client = context->submission->client,
        .address = context->submission->recipients[index],
        .rule = get_rule_number(context, RULE_RECIPIENT_LIMIT),
        .threshold = get_threshold(&context->policy),
        .is_limit = context->policy.recipient_limit.count,
    };
}

/* Excess mail is not counted, so a sustained flood still gets its allowance in each period. */
static void apply_threshold(struct submit_context *context, size_t index)
{
    struct batch *batch = context->query.batch;
    struct recipient_result *result = &context->results[index];
    struct recipient_counter counter = get_counter(context, index);
    if (!counter.threshold.count) {
        result->limit_rule = counter.rule;
        return;
    }
    int64_t counter_digest = flood_compute_digest(batch, &counter);
    int64_t count = flood_get_count(batch, counter_digest, counter.threshold.period);
    int64_t client_count = get_threshold(context->client_policy).count;
    result->is_excess = count >= counter.threshold.count;
    if (result->is_excess || (client_count && count >= client_count))
        result->limit_rule = counter.rule;
    if (!result->is_excess) {
        result->counter_digest = counter_digest;
        result->counted_until = batch_get_time(batch) + counter.threshold.period;
    } else if (counter.is_limit) {
        result->dedup.action = DEDUP_HOLD;
        result->dedup.reason = REASON_FLOOD;
        result->dedup.cause = nullptr;
        result->dedup_rule = 0;
    }
}

void submit_apply_limits(struct submit_context *context)
{
    size_t count = context->submission->recipient_count;
    bool is_rejected = false;
    for (size_t i = 0; i < count; i++)
        is_rejected |= context->results[i].dedup.action == DEDUP_REJECT;
    for (size_t i = 0; i < count; i++) {
        struct recipient_result *result = &context->results[i];
        if (is_rejected && result->dedup.action != DEDUP_REJECT)
            continue;
        result->dedup_rule = find_deciding_rule(context, &result->dedup);
        if (result->dedup.action == DEDUP_QUEUE)
            apply_threshold(context, i);
    }
}

int64_t submit_get_rule(const struct recipient_result *result)
{
    return result->dedup_rule ? result->dedup_rule : result->limit_rule;
}

static bool is_hit(const struct submit_context *context, int64_t rule)
{
    for (size_t i = 0; i < context->submission->recipient_count; i++)
        if (context->results[i].dedup_rule == rule || context->results[i].limit_rule == rule)
            return true;
    return false;
}

/* A rule gets at most one hit for a submission. */
static void record_hits(const struct submit_context *context)
{
    for (enum rule_setting setting = 0; setting < RULE_SETTING_COUNT; setting++) {
        const struct rule *rule = context->rules.rules[setting];
        for (enum rule_setting earlier = 0; earlier < setting; earlier++)
            rule = context->rules.rules[earlier] == rule ? nullptr : rule;
        if (rule && is_hit(context, rule->number))
            rule_record_hit(context->query.batch, rule->number);
    }
}

static void look_up_floods(void *argument)
{
    struct submit_context *context = argument;
    struct batch *batch = context->query.batch;
    for (size_t i = 0; i < context->submission->recipient_count; i++) {
        struct recipient_counter counter = get_counter(context, i);
        context->results[i].is_flood_ongoing =
            context->results[i].is_excess && flood_is_ongoing(batch, &counter);
    }
}

void submit_finish_rules(struct submit_context *context)
{
    struct batch *batch = context->query.batch;
    if (context->submission->is_stored)
        flood_skip_operation(batch);
    if (query_cache_run(batch_get_db(batch), look_up_floods, context))
        query_cache_clear(batch_get_db(batch));
    for (size_t i = 0; i < context->submission->recipient_count; i++) {
        const struct recipient_result *result = &context->results[i];
        if (result->counter_digest)
            flood_count_recipient(batch, result->counter_digest, result->counted_until);
        if (result->is_excess) {
            struct recipient_counter counter = get_counter(context, i);
            flood_record_excess(batch, &counter, result->is_flood_ongoing);
        }
    }
    record_hits(context);
    context->submission->policy = context->client_policy;
}
