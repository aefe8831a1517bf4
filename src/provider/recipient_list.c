/* The recipient list in SendGrid's X-SMTPAPI header, which replaces the envelope's. Each array in
 * `sub`, and `send_each_at`, has one item for each item of `to`. */
#include <string.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>
#include <sendonce/mail/address_list.h>
#include <sendonce/mail/header.h>
#include <sendonce/mail/idn.h>
#include <sendonce/smtp/server.h>

#include "metadata.h"

/* Returns a new reference to `to` as an array. */
static json_t *get_recipient_entries(const json_t *metadata)
{
    json_t *to = json_object_get(metadata, "to");
    if (!to || json_is_null(to) || (json_is_string(to) && !json_string_length(to)))
        return json_array();
    return json_is_array(to) ? json_incref(to) : json_pack("[O]", to);
}

/* An entry may have a display name. The caller frees the result. */
static char *copy_entry_address(const json_t *entry)
{
    struct span address =
        span_trim(address_strip_display_name(span_from_string(json_string_value(entry))));
    return memory_copy(address.data, address.length);
}

bool provider_parse_recipients(const struct provider *provider, struct span header,
                               struct buffer *addresses, struct error *error)
{
    const char *name = provider->echo.header;
    struct span rest = header;
    struct header_field field;
    if (!provider->echo.lists_recipients || !header_next_named(&rest, name, &field))
        return true;
    json_auto_t *metadata = metadata_parse_json(header, provider);
    if (!metadata && span_contains(field.value, "\"to\""))
        return error_set(error, "%s is not a valid JSON object, so its recipients are unknown",
                         name);

    json_auto_t *entries = get_recipient_entries(metadata);
    json_auto_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        AUTO_FREE char *address = copy_entry_address(json_array_get(entries, i));
        const char *problem = *address ? smtp_validate_address(span_from_string(address))
                                       : "is empty or not a string";
        if (problem)
            return error_set(error, "recipient %zu in the \"to\" list of %s %s", i + 1, name,
                             problem);
        AUTO_FREE char *key = idn_make_address_key(address);
        if (!json_object_get(seen, key))
            buffer_append(addresses, address, strlen(address) + 1);
        json_object_set_new(seen, key, json_true());
    }
    return true;
}

/* Replaces the member `name` of `object`, if it is an array, with its selected items. */
static void filter_array(json_t *object, const char *name, const bool *is_selected, size_t count)
{
    json_t *items = json_object_get(object, name);
    if (!json_is_array(items))
        return;
    json_t *filtered = json_array();
    for (size_t i = 0; i < count && i < json_array_size(items); i++)
        if (is_selected[i])
            json_array_append(filtered, json_array_get(items, i));
    json_object_set_new(object, name, filtered);
}

/* Maps the key of each address to the array of its indexes in `entries`. */
static json_t *index_entries(const json_t *entries)
{
    json_t *indexes = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        AUTO_FREE char *address = copy_entry_address(json_array_get(entries, i));
        AUTO_FREE char *key = idn_make_address_key(address);
        if (!json_object_get(indexes, key))
            json_object_set_new(indexes, key, json_array());
        json_array_append_new(json_object_get(indexes, key), json_integer((json_int_t)i));
    }
    return indexes;
}

bool metadata_select_recipients(json_t *metadata, json_t *cache,
                                struct provider_header_options options)
{
    json_auto_t *entries = get_recipient_entries(metadata);
    size_t count = json_array_size(entries);
    if (!count || !options.recipient_count)
        return false;
    json_object_set(metadata, "to", entries);
    if (!json_object_get(cache, "indexes"))
        json_object_set_new(cache, "indexes", index_entries(entries));
    AUTO_FREE bool *is_selected = memory_allocate(count, sizeof *is_selected);
    memset(is_selected, options.excludes_recipients, count);
    for (size_t i = 0; i < options.recipient_count; i++) {
        AUTO_FREE char *key = idn_make_address_key(options.recipients[i]);
        const json_t *indexes = json_object_get(json_object_get(cache, "indexes"), key);
        for (size_t j = 0; j < json_array_size(indexes); j++)
            is_selected[json_integer_value(json_array_get(indexes, j))] =
                !options.excludes_recipients;
    }

    filter_array(metadata, "to", is_selected, count);
    filter_array(metadata, "send_each_at", is_selected, count);
    json_auto_t *substitutions = json_copy(json_object_get(metadata, "sub"));
    json_object_set(metadata, "sub", substitutions);
    for (void *member = json_object_iter(substitutions); member;
         member = json_object_iter_next(substitutions, member))
        filter_array(substitutions, json_object_iter_key(member), is_selected, count);
    return true;
}
