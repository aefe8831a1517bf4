/* Builds the header fields that a provider requires, merged with the sender's own. */
#include <sendonce/provider/provider.h>

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>
#include <sendonce/mail/header.h>

#include "metadata.h"

static constexpr int FOLD_COLUMN = 72;
static constexpr int MAX_LINE_LENGTH = 998;
static constexpr int MAX_METADATA_FIELDS = 10; /* Postmark's limit. */

static void append_default_field(struct buffer *out, struct span header, const char *name,
                                 const char *value)
{
    struct header_field field;
    if (!header_next_named(&header, name, &field))
        buffer_format(out, "%s: %s\r\n", name, value);
}

static char *unfold_value(struct span value)
{
    struct buffer text = {};
    for (size_t i = 0; i < value.length; i++)
        if (value.data[i] != '\r' && value.data[i] != '\n' && value.data[i] != '\0')
            buffer_append_byte(&text, (char)(i && value.data[i - 1] == '\n' ? ' ' : value.data[i]));
    return buffer_detach(&text);
}

static void append_tags(struct buffer *out, struct span header, const char *name,
                        const char *attempt_id)
{
    buffer_format(out, "%s: ", name);
    struct header_field field;
    while (header_next_named(&header, name, &field)) {
        AUTO_FREE char *tags = unfold_value(field.value);
        for (char *remaining = tags, *text; (text = strsep(&remaining, ","));) {
            struct span tag = span_trim(span_from_string(text));
            if (tag.length &&
                !span_equal_ignore_case(span_trim((struct span){text, strcspn(text, "=")}),
                                        PROVIDER_VARIABLE))
                buffer_format(out, "%.*s,\r\n ", (int)tag.length, tag.data);
        }
    }
    buffer_append_string(out, PROVIDER_VARIABLE "=");
    for (; *attempt_id; attempt_id++)
        buffer_append_byte(out, (char)(*attempt_id == '.' ? '_' : *attempt_id));
    buffer_append_string(out, "\r\n");
}

/* Appends nothing if the sender's own fields reach the limit, which the message must not exceed,
 * unless one of them is an attempt id and must be replaced. */
static void append_metadata_field(struct buffer *out, struct span header, const char *prefix,
                                  const char *attempt_id)
{
    int field_count = 0;
    bool has_attempt_id = false;
    for (struct header_field field; header_next(&header, &field);) {
        if (!span_equal_ignore_case(span_prefix(field.name, strlen(prefix)), prefix))
            continue;
        field_count++;
        has_attempt_id |=
            span_equal_ignore_case(span_suffix(field.name, strlen(prefix)), PROVIDER_VARIABLE);
    }
    if (field_count < MAX_METADATA_FIELDS || has_attempt_id)
        buffer_format(out, "%s" PROVIDER_VARIABLE ": %s\r\n", prefix, attempt_id);
}

json_t *metadata_parse_json(struct span header, const struct provider *provider)
{
    json_t *merged = json_object();
    struct header_field field;
    while (merged && header_next_named(&header, provider->echo.header, &field)) {
        AUTO_FREE char *text = unfold_value(field.value);
        json_auto_t *object = json_loads(text, 0, nullptr);
        if (json_object_update_recursive(merged, object) != 0) {
            json_decref(merged);
            merged = nullptr;
        }

        if (provider->echo.first_only)
            break;
    }
    return merged;
}

/* Folds only between JSON tokens, since a fold inside a string would change it. Returns false if a
 * line still exceeds MAX_LINE_LENGTH. */
static bool append_folded_json(struct buffer *out, const char *name, json_t *object)
{
    AUTO_FREE char *text = json_dumps(object, JSON_INDENT(1) | JSON_ENSURE_ASCII);
    size_t line_start = out->length;
    bool fits = text != nullptr;
    buffer_format(out, "%s:", name);
    for (char *remaining = text, *line; (line = strsep(&remaining, "\n"));) {
        line += strspn(line, " ");
        if (out->length - line_start + strlen(line) > FOLD_COLUMN) {
            buffer_append_string(out, "\r\n");
            line_start = out->length;
        }
        buffer_format(out, " %s", line);
        fits = fits && out->length - line_start <= MAX_LINE_LENGTH;
    }
    buffer_append_string(out, "\r\n");
    return fits;
}

/* Returns true if a field `name` of `header` contains the attempt id's variable, as text or with
 * JSON escapes. The provider's events would then be evidence for the attempt that it names. */
static bool mentions_attempt_id(struct span header, const char *name)
{
    for (struct header_field field; header_next_named(&header, name, &field);) {
        AUTO_FREE char *text = unfold_value(field.value);
        json_auto_t *object = json_loads(text, 0, nullptr);
        AUTO_FREE char *unescaped = json_dumps(object, 0);
        if (strstr(unescaped ? unescaped : text, PROVIDER_VARIABLE))
            return true;
    }
    return false;
}

/* If the sender's field cannot be merged, it is sent unchanged and events carry no attempt id. The
 * field may name a template, which delivery depends on. It is always replaced if it has an attempt
 * id of its own, or if its recipient list is reduced. */
static void append_json(struct buffer *out, struct span header,
                        struct provider_header_options options, const char *attempt_id)
{
    const struct provider *provider = provider_get_for_metadata(options);
    const char *member = provider->echo.member;
    json_auto_t *cache = options.cache ? json_incref(options.cache) : json_object();
    if (!json_object_get(cache, "metadata"))
        json_object_set_new(cache, "metadata", metadata_parse_json(header, provider));
    /* Copies are shallow, so each level is copied before it is changed. */
    json_auto_t *object = json_copy(json_object_get(cache, "metadata"));
    bool is_valid = object != nullptr;
    object = is_valid ? object : json_object();
    if (member) {
        json_t *stored = json_object_get(object, member);
        json_object_set_new(object, member, stored ? json_copy(stored) : json_object());
    }
    json_t *variables = member ? json_object_get(object, member) : object;
    bool is_merged =
        json_object_set_new(variables, PROVIDER_VARIABLE, json_string(attempt_id)) == 0;
    bool is_reduced = metadata_select_recipients(object, cache, options);
    size_t start = out->length;
    bool fits = append_folded_json(out, provider->echo.header, object);
    if (!(is_valid && is_merged && fits) && !is_reduced &&
        !mentions_attempt_id(header, provider->echo.header))
        buffer_truncate(out, start);
}

const struct provider *provider_get_for_metadata(struct provider_header_options options)
{
    return options.webhook_provider ? provider_find_by_name(options.webhook_provider)
                                    : options.provider;
}

void provider_append_headers(struct provider_header_options options, const char *attempt_id,
                             struct span header, struct buffer *out)
{
    const struct provider *provider = options.provider;
    if (provider->fixed_header)
        append_default_field(out, header, provider->fixed_header, provider->fixed_value);
    if (options.configuration_set)
        append_default_field(out, header, "X-SES-CONFIGURATION-SET", options.configuration_set);

    provider = provider_get_for_metadata(options);
    if (provider->echo.header && provider->echo.form == METADATA_FORMAT_TAGS)
        append_tags(out, header, provider->echo.header, attempt_id);
    else if (provider->echo.header && provider->echo.form == METADATA_FORMAT_FIELDS)
        append_metadata_field(out, header, provider->echo.header, attempt_id);
    else if (provider->echo.header)
        append_json(out, header, options, attempt_id);
}
