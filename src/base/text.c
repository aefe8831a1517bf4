/* UTF-8 validation, and escaping for JSON and terminals. */
#include <sendonce/base/text.h>

#include <string.h>
#include <strings.h>

#include <utf8proc.h>

#include <sendonce/base/span.h>

static constexpr uint32_t INVALID_CODE_POINT = UINT32_MAX;
static const char replacement_character[] = "\xef\xbf\xbd";

uint32_t utf8_next_code_point(struct span text, size_t *offset)
{
    const unsigned char *bytes = (const unsigned char *)text.data + *offset;
    if (*bytes < 0x80) {
        ++*offset;
        return *bytes ? *bytes : INVALID_CODE_POINT;
    }
    utf8proc_int32_t code_point;
    utf8proc_ssize_t length =
        utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.length - *offset), &code_point);
    *offset += length > 0 ? (size_t)length : 1;
    return length > 0 ? (uint32_t)code_point : INVALID_CODE_POINT;
}

/* Returns true for control characters, line separators and bidirectional overrides. */
static bool is_control(uint32_t code_point)
{
    return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0) ||
           (code_point >= 0x2028 && code_point <= 0x202e) ||
           (code_point >= 0x2066 && code_point <= 0x2069);
}

enum escaping {
    ESCAPE_NOTHING,
    ESCAPE_VISIBLE,
    ESCAPE_JSON,
};

static void append_escaped(struct buffer *out, struct span text, enum escaping escaping)
{
    static const char escaped_bytes[] = "\"\\\n\r\t";
    static const char escape_letters[] = "\"\\nrt";
    size_t copied = 0;
    for (size_t offset = 0; offset < text.length;) {
        unsigned char byte = (unsigned char)text.data[offset];
        if (byte >= 0x20 && byte < 0x7f &&
            (escaping != ESCAPE_JSON || (byte != '"' && byte != '\\'))) {
            offset++;
            continue;
        }
        size_t start = offset;
        uint32_t code_point = utf8_next_code_point(text, &offset);
        if (code_point != INVALID_CODE_POINT &&
            (escaping == ESCAPE_NOTHING || (code_point >= 0x80 && !is_control(code_point))))
            continue;
        buffer_append(out, text.data + copied, start - copied);
        copied = offset;
        const char *escaped_byte = code_point < 0x80 ? strchr(escaped_bytes, byte) : nullptr;
        if (code_point == INVALID_CODE_POINT)
            buffer_append_string(out, replacement_character);
        else if (escaped_byte)
            buffer_append(out, (char[]){'\\', escape_letters[escaped_byte - escaped_bytes]}, 2);
        else
            buffer_format(out, "\\u%04x", code_point);
    }
    if (text.length)
        buffer_append(out, text.data + copied, text.length - copied);
}

bool text_is_utf8(struct span text)
{
    for (size_t offset = 0; offset < text.length;)
        if (utf8_next_code_point(text, &offset) == INVALID_CODE_POINT)
            return false;
    return true;
}

size_t utf8_count_code_points(struct span text)
{
    if (!text_is_utf8(text))
        return text.length;
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += !byte_is_utf8_continuation(text.data[i]);
    return count;
}

bool text_is_ascii(struct span text)
{
    typedef uint64_t block_type [[gnu::vector_size(16)]];
    block_type combined_blocks = {};
    size_t offset = 0;
    for (block_type low, high; offset + 2 * sizeof low <= text.length; offset += 2 * sizeof low) {
        memcpy(&low, text.data + offset, sizeof low);
        memcpy(&high, text.data + offset + sizeof low, sizeof high);
        combined_blocks |= low | high;
    }
    uint64_t combined_bits = combined_blocks[0] | combined_blocks[1];
    for (; offset < text.length; offset++)
        combined_bits |= (unsigned char)text.data[offset];
    return !(combined_bits & UINT64_C(0x8080808080808080));
}

char *utf8_sanitize(struct span text)
{
    struct buffer out = {};
    append_escaped(&out, text, ESCAPE_NOTHING);
    return buffer_detach(&out);
}

void text_append_json(struct buffer *out, struct span text)
{
    buffer_append_byte(out, '"');
    append_escaped(out, text, ESCAPE_JSON);
    buffer_append_byte(out, '"');
}

void text_append_escaped(struct buffer *out, struct span text)
{
    append_escaped(out, text, ESCAPE_VISIBLE);
}

void text_append_lower(struct buffer *out, struct span text)
{
    char *destination = buffer_reserve(out, text.length);
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.data[i];
        destination[i] = (char)(byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte);
    }
    buffer_advance(out, text.length);
}

bool text_list_contains(const char *list, const char *separators, const char *word)
{
    size_t length = strlen(word);
    for (const char *offset = list; length && (offset = strstr(offset, word)); offset++)
        if ((offset == list || strchr(separators, offset[-1])) &&
            strchr(separators, offset[length]))
            return true;
    return false;
}

int text_compare_ignore_case(const void *left, const void *right)
{
    return strcasecmp(*(const char *const *)left, *(const char *const *)right);
}
