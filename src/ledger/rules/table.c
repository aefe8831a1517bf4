/* Adds, removes and lists rules. Each change increments the metadata generation, so that every
 * relay reloads the table in its next batch. */
#include "table.h"

#include <sendonce/base/json_writer.h>
#include <sendonce/ledger/task_lease.h>

#include "../audit/append.h"
#include "../ledger_state.h"
#include "../retention/address_match.h"

/* The task whose progress is the last rule number. */
#define RULE_SEQUENCE "rules"

void rules_for_each(struct ledger_reader *reader,
                    void (*visit)(const struct rule_record *record, void *context), void *context)
{
    struct db_rows rows = db_query(
        reader->db, "SELECT lookalikes, on_conflict, on_unknown, limit_count, limit_period, number,"
                    " client, sender, subject, reason, actor, created, hits, last_hit"
                    " FROM rules ORDER BY number");
    while (db_next(&rows)) {
        struct rule_record record = {
            .rule = {.number = db_get_integer(&rows, 5),
                     .kind = {db_get_text(&rows, 6), db_get_text(&rows, 7), db_get_text(&rows, 8)},
                     .recipient_limit = {db_get_integer(&rows, 3), db_get_integer(&rows, 4)}},
            .reason = db_get_text(&rows, 9),
            .actor = db_get_text(&rows, 10),
            .created = db_get_integer(&rows, 11),
            .hits = db_get_integer(&rows, 12),
            .last_hit = db_get_integer(&rows, 13),
        };
        /* The first columns are in the order of `enum rule_setting`. */
        for (int setting = 0; setting < RULE_RECIPIENT_LIMIT; setting++)
            record.rule.has_setting[setting] =
                policy_action_parse(db_get_text(&rows, setting), &record.rule.actions[setting]);
        record.rule.has_setting[RULE_RECIPIENT_LIMIT] = db_get_text(&rows, RULE_RECIPIENT_LIMIT);
        visit(&record, context);
    }
}

static void add_to_set(const struct rule_record *record, void *set)
{
    rule_set_add(set, &record->rule);
}

void rules_load(struct batch *batch)
{
    rule_set_destroy(&batch->ledger->rules);
    rules_for_each(batch->reader, add_to_set, &batch->ledger->rules);
}

void rule_record_hit(struct batch *batch, int64_t number)
{
    db_write(batch_get_db(batch),
             "UPDATE rules SET hits = hits + 1, last_hit = ?2 WHERE number = ?1", DB_NUMBER(number),
             DB_NUMBER(batch->reader->metadata.wall));
}

static void log_change(struct batch *batch, enum audit_event event, const struct rule *rule,
                       const struct rule_change *change)
{
    char text[RATE_TEXT_SIZE];
    struct buffer *detail = audit_begin_event(batch, event, nullptr, change->actor);
    audit_add_logged_integer(batch, "rule", rule->number);
    json_write_string(detail, "client", rule->kind.client);
    json_write_string(detail, "from", rule->kind.sender);
    json_write_string(detail, "subject", rule->kind.subject);
    for (enum rule_setting setting = 0; setting < RULE_SETTING_COUNT; setting++)
        if (rule->has_setting[setting])
            audit_add_logged_field(batch, rule_setting_to_string(setting),
                                   rule_format_setting(rule, setting, text));
    json_write_string(detail, "reason", change->reason);
    audit_end_event(batch);
    batch->reader->metadata.generation++;
}

static struct db_value make_action_value(const struct rule *rule, enum rule_setting setting)
{
    return DB_TEXT(rule->has_setting[setting] ? policy_action_to_string(rule->actions[setting])
                                              : nullptr);
}

static void insert_rule(struct batch *batch, const struct rule_change *change)
{
    const struct rule *rule = &change->rule;
    struct db_value limit_count = DB_NUMBER(rule->recipient_limit.count);
    limit_count.null = !rule->has_setting[RULE_RECIPIENT_LIMIT];
    db_write(batch_get_db(batch),
             "INSERT INTO rules (number, client, sender, subject, lookalikes, on_conflict,"
             " on_unknown, limit_count, limit_period, reason, actor, created)"
             " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
             DB_NUMBER(rule->number), DB_TEXT(rule->kind.client), DB_TEXT(rule->kind.sender),
             DB_TEXT(rule->kind.subject), make_action_value(rule, RULE_LOOKALIKES),
             make_action_value(rule, RULE_ON_CONFLICT), make_action_value(rule, RULE_ON_UNKNOWN),
             limit_count, DB_OPTIONAL(rule->recipient_limit.period), DB_TEXT(change->reason),
             DB_TEXT(change->actor), DB_NUMBER(batch->reader->metadata.wall));
}

static void apply_addition(struct batch *batch, void *argument)
{
    struct rule_change *change = argument;
    struct rule_set *rules = &batch->ledger->rules;
    const struct rule *newest = nullptr;
    for (size_t i = 0; i < rules->count; i++)
        if (rules_have_same_kind(&rules->items[i], &change->rule))
            newest = &rules->items[i];

    if (newest && rules_have_same_settings(newest, &change->rule)) {
        change->result = RULE_ALREADY_EXISTS;
        change->rule.number = newest->number;
    } else if (rules->count >= MAX_RULES) {
        change->result = RULE_LIMIT_REACHED;
    } else {
        change->result = RULE_CHANGED;
        change->rule.number = task_get_progress(batch->reader, RULE_SEQUENCE) + 1;
        task_save_progress(batch, RULE_SEQUENCE, change->rule.number);
        insert_rule(batch, change);
        log_change(batch, AUDIT_RULE_ADDED, &change->rule, change);
        rule_set_add(rules, &change->rule);
        /* This relay's copy is current, so the increment in log_change() must not reload it. */
        batch->ledger->generation++;
    }
}

bool ledger_add_rule(struct ledger *ledger, struct rule_change *change, struct error *error)
{
    return ledger_call(ledger, apply_addition, change, error);
}

static void delete_rule(struct batch *batch, const struct rule *rule,
                        const struct rule_change *change)
{
    db_write(batch_get_db(batch), "DELETE FROM rules WHERE number = ?1", DB_NUMBER(rule->number));
    log_change(batch, AUDIT_RULE_REMOVED, rule, change);
}

static void apply_removal(struct batch *batch, void *argument)
{
    struct rule_change *change = argument;
    const struct rule_set *rules = &batch->ledger->rules;
    change->result = RULE_NOT_FOUND;
    for (size_t i = 0; i < rules->count; i++) {
        if (rules->items[i].number == change->rule.number &&
            (!change->rule.kind.client ||
             rule_names_client(&rules->items[i], change->rule.kind.client))) {
            change->result = RULE_CHANGED;
            delete_rule(batch, &rules->items[i], change);
            rules_load(batch);
            return;
        }
    }
}

bool ledger_remove_rule(struct ledger *ledger, struct rule_change *change, struct error *error)
{
    return ledger_call(ledger, apply_removal, change, error);
}

struct rule_mention {
    int64_t number;
    char *redacted_reason; /* nullptr if a pattern has the address. */
};

/* The rules that mention `address`. */
struct rule_mentions {
    const char *address;
    struct rule_mention *items;
    size_t count;
    size_t capacity;
};

static void collect_mention(const struct rule_record *record, void *context)
{
    struct rule_mentions *mentions = context;
    const struct rule *rule = &record->rule;
    if (string_mentions(rule->kind.sender, mentions->address) ||
        string_mentions(rule->kind.subject, mentions->address))
        array_push(mentions, {rule->number, nullptr});
    else if (string_mentions(record->reason, mentions->address))
        array_push(mentions, {rule->number, redact_address(record->reason, mentions->address)});
}

static void destroy_mentions(struct rule_mentions *mentions)
{
    for (size_t i = 0; i < mentions->count; i++)
        free(mentions->items[i].redacted_reason);
    array_destroy(mentions);
}

int64_t rules_count_mentions(struct ledger_reader *reader, const char *address)
{
    [[gnu::cleanup(destroy_mentions)]] struct rule_mentions mentions = {.address = address};
    rules_for_each(reader, collect_mention, &mentions);
    return (int64_t)mentions.count;
}

void rules_erase_address(struct batch *batch, const char *address, const char *actor)
{
    [[gnu::cleanup(destroy_mentions)]] struct rule_mentions mentions = {.address = address};
    const struct rule_change change = {.actor = actor, .reason = "An address in it was erased"};
    rules_for_each(batch->reader, collect_mention, &mentions);
    for (size_t i = 0; i < mentions.count; i++) {
        const struct rule_mention *mention = &mentions.items[i];
        if (mention->redacted_reason)
            db_write(batch_get_db(batch), "UPDATE rules SET reason = ?2 WHERE number = ?1",
                     DB_NUMBER(mention->number), DB_TEXT(mention->redacted_reason));
        else
            delete_rule(batch, &(struct rule){.number = mention->number}, &change);
    }
    rules_load(batch);
}
