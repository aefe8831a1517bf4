/* Validates compact JSON. Each skip function returns the end of its token, or nullptr if invalid.
 */
#include <sendonce/base/json_scanner.h>

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>

static constexpr int MAX_DEPTH = 16;
static constexpr int UNICODE_ESCAPE_DIGITS = 4;

/* `at` follows the backslash. */
static const char *skip_escape(const char *at)
{
    if (*at != 'u')
        return *at && strchr("\"\\/bfnrt", *at) ? at + 1 : nullptr;
    for (int i = 0; i < UNICODE_ESCAPE_DIGITS; i++)
        if (!isxdigit((unsigned char)*++at))
            return nullptr;
    return at + 1;
}

static const char *skip_string(const char *at)
{
    if (*at++ != '"')
        return nullptr;
    while (at) {
        while ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
            at++;
        if (*at != '\\')
            return *at == '"' ? at + 1 : nullptr;
        at = skip_escape(at + 1);
    }
    return nullptr;
}

/* The ledger writes only integers. */
static const char *skip_scalar(const char *at)
{
    static const char *const literals[] = {"null", "true", "false"};
    for (size_t i = 0; i < COUNT_OF(literals); i++)
        if (*at == *literals[i] && strncmp(at, literals[i], strlen(literals[i])) == 0)
            return at + strlen(literals[i]);
    at += *at == '-';
    size_t digit_count = *at == '0' ? 1 : strspn(at, "0123456789");
    return digit_count ? at + digit_count : nullptr;
}

static const char *skip_value(const char *at, int depth, struct json_member *members,
                              size_t member_count);

static const char *skip_member(const char *name, int depth, struct json_member *members,
                               size_t member_count)
{
    const char *colon = skip_string(name);
    const char *end = colon && *colon == ':' ? skip_value(colon + 1, depth, nullptr, 0) : nullptr;
    for (size_t i = 0; end && i < member_count; i++)
        if (span_equal((struct span){name + 1, (size_t)(colon - name - 2)},
                       span_from_string(members[i].name)))
            members[i].value = (struct span){colon + 1, (size_t)(end - colon - 1)};
    return end;
}

static const char *skip_value(const char *at, int depth, struct json_member *members,
                              size_t member_count)
{
    if (*at != '{' && *at != '[')
        return *at == '"' ? skip_string(at) : skip_scalar(at);
    char closer = *at == '{' ? '}' : ']';
    if (at[1] == closer)
        return at + 2;
    if (depth == MAX_DEPTH)
        return nullptr;
    do
        at = closer == '}' ? skip_member(at + 1, depth + 1, members, member_count)
                           : skip_value(at + 1, depth + 1, nullptr, 0);
    while (at && *at == ',');
    return at && *at == closer ? at + 1 : nullptr;
}

bool json_scan_object(const char *text, struct json_member *members, size_t member_count)
{
    const char *end = *text == '{' ? skip_value(text, 0, members, member_count) : nullptr;
    if (!end || *end)
        return false;
    struct span object = {text, (size_t)(end - text)};
    return text_is_ascii(object) || text_is_utf8(object);
}

/* Unescapes `text`, which has no \u escape. */
static json_t *load_string(struct span text)
{
    AUTO_BUFFER unescaped = {};
    for (size_t offset; (offset = span_find_byte(text, '\\')) < text.length;
         text = span_suffix(text, offset + 2)) {
        static const char letters[] = "\"\\/bfnrt";
        static const char bytes[] = "\"\\/\b\f\n\r\t";
        buffer_append(&unescaped, text.data, offset);
        buffer_append_byte(&unescaped, bytes[strchr(letters, text.data[offset + 1]) - letters]);
    }
    if (!unescaped.length)
        return json_stringn_nocheck(text.data, text.length);
    buffer_append(&unescaped, text.data, text.length);
    return json_stringn_nocheck(unescaped.data, unescaped.length);
}

/* Loads the validated value at `*at`, and advances past it. Returns nullptr if it needs Jansson's
 * parser. */
static json_t *load_value(const char **at)
{
    const char *start = *at;
    if (*start == '"') {
        *at = skip_string(start);
        return load_string((struct span){start + 1, (size_t)(*at - start - 2)});
    }
    if (*start != '{' && *start != '[') {
        *at = skip_scalar(start);
        if (isalpha((unsigned char)*start))
            return *start == 'n' ? json_null() : json_boolean(*start == 't');
        errno = 0;
        long long number = strtoll(start, nullptr, 10);
        return errno ? nullptr : json_integer(number);
    }
    json_auto_t *container = *start == '{' ? json_object() : json_array();
    for (++*at; **at != '}' && **at != ']'; *at += **at == ',') {
        struct span name = {*at + 1, 0};
        if (*start == '{') {
            *at = skip_string(*at) + 1;
            name.length = (size_t)(*at - name.data - 2);
        }
        if (span_find_byte(name, '\\') < name.length ||
            (*start == '{'
                 ? json_object_setn_new_nocheck(container, name.data, name.length, load_value(at))
                 : json_array_append_new(container, load_value(at))) != 0)
            return nullptr;
    }
    ++*at;
    return json_incref(container);
}

json_t *json_load_object(struct span text)
{
    AUTO_FREE char *copy = memory_copy(text.data, text.length);
    const char *at = copy;
    bool is_simple =
        strlen(copy) == text.length && !strstr(copy, "\\u") && json_scan_object(copy, nullptr, 0);
    json_t *object = is_simple ? load_value(&at) : nullptr;
    return object ? object : json_loadb(text.data, text.length, 0, nullptr);
}
