/* Masks URLs and timestamps for the template digest. Both contain a colon, so only the
 * surroundings of colons are examined. */
#include <sendonce/base/memory.h>

#include "../mime/simd.h"
#include "masks.h"

static constexpr size_t MAX_DATE_LENGTH = 40;
static constexpr size_t MAX_LABEL_LENGTH = 48;

/* See match_element() for the syntax. Longer patterns come first. */
static const char *const date_patterns[] = {"wY-N-N", "wY/N/N", "wY.N.N", "wN/N/y", "wN.N.y",
                                            "wN-N-y", "wD_M_Y", "wM_D_Y", "wM_D"};
static const char *const month_names[] = {"january",  "february", "march",  "april",     "may",
                                          "june",     "july",     "august", "september", "october",
                                          "november", "december", nullptr};
static const char *const weekday_names[] = {"monday", "tuesday",  "wednesday", "thursday",
                                            "friday", "saturday", "sunday",    nullptr};

/* What the words before a time say about it. */
enum time_label {
    LABEL_NONE,
    LABEL_GENERATION,
    LABEL_SCHEDULE,
};

static const struct {
    const char *prefix;
    enum time_label label;
} label_words[] = {
    {"generated", LABEL_GENERATION}, {"created", LABEL_GENERATION},
    {"sent", LABEL_GENERATION},      {"printed", LABEL_GENERATION},
    {"exported", LABEL_GENERATION},  {"rendered", LABEL_GENERATION},
    {"timestamp", LABEL_GENERATION}, {"as of", LABEL_GENERATION},
    {"due", LABEL_SCHEDULE},         {"deadline", LABEL_SCHEDULE},
    {"appointment", LABEL_SCHEDULE}, {"meeting", LABEL_SCHEDULE},
    {"starts", LABEL_SCHEDULE},      {"begins", LABEL_SCHEDULE},
    {"ends", LABEL_SCHEDULE},        {"schedule", LABEL_SCHEDULE},
    {"reschedule", LABEL_SCHEDULE},  {"depart", LABEL_SCHEDULE},
    {"arriv", LABEL_SCHEDULE},       {"pay by", LABEL_SCHEDULE},
    {"before", LABEL_SCHEDULE},
};

static bool is_digit_at(struct span text, size_t offset)
{
    char byte = span_get_byte(text, offset);
    return byte >= '0' && byte <= '9';
}

static bool is_letter_at(struct span text, size_t offset)
{
    return byte_is_alphanumeric(span_get_byte(text, offset)) && !is_digit_at(text, offset);
}

/* Each consume_*() function advances `*offset` only if it matches. */
static bool consume_digits(struct span text, size_t *offset, size_t minimum, size_t maximum)
{
    size_t count = 0;
    while (count <= maximum && is_digit_at(text, *offset + count))
        count++;
    bool matches = count >= minimum && count <= maximum;
    *offset += matches ? count : 0;
    return matches;
}

/* Matches one of the nullptr-terminated, lowercase `words`, or its three-letter abbreviation. */
static bool consume_word(struct span text, size_t *offset, const char *const *words)
{
    for (; is_letter_at(text, *offset) && *words; words++) {
        size_t length = 0;
        while ((*words)[length] && byte_to_lower(span_get_byte(text, *offset + length)) ==
                                       (unsigned char)(*words)[length])
            length++;
        if ((length == 3 || !(*words)[length]) && !is_letter_at(text, *offset + length)) {
            *offset += length;
            return true;
        }
    }
    return false;
}

static size_t skip_separators(struct span text, size_t offset)
{
    return span_skip_set(span_prefix(text, offset + 3), offset, " ,.-");
}

static bool match_element(struct span text, size_t *offset, char element)
{
    switch (element) {
    case 'Y': /* A year. */
        return consume_digits(text, offset, 4, 4);
    case 'y': /* A year, possibly without its century. */
        return consume_digits(text, offset, 2, 4);
    case 'N': /* The number of a day or month. */
        return consume_digits(text, offset, 1, 2);
    case 'D': /* A day, with an optional ordinal suffix. */
        if (!consume_digits(text, offset, 1, 2))
            return false;
        consume_word(text, offset, (const char *[]){"st", "nd", "rd", "th", nullptr});
        return true;
    case 'M':
        return consume_word(text, offset, month_names);
    case 'w': /* An optional weekday. */
        if (consume_word(text, offset, weekday_names))
            *offset = skip_separators(text, *offset);
        return true;
    case '_':
        *offset = skip_separators(text, *offset);
        return true;
    default:
        return span_get_byte(text, (*offset)++) == element;
    }
}

/* Returns the end of the date that starts at `start`, or 0. */
static size_t match_date(struct span text, size_t start)
{
    /* A fast rejection: a leading number is followed by punctuation or by a word. */
    size_t number_end = span_skip_set(span_prefix(text, start + 4), start, DECIMAL_DIGITS);
    if (!byte_is_in_literal(span_get_byte(text, number_end), "-/.") &&
        !is_letter_at(text, skip_separators(text, number_end)))
        return 0;
    for (size_t i = 0; i < COUNT_OF(date_patterns); i++) {
        size_t offset = start;
        const char *element = date_patterns[i];
        while (*element && match_element(text, &offset, *element))
            element++;
        if (!*element)
            return offset;
    }
    return 0;
}

/* Skips what joins a date and a time, such as "T", ", " or " at ". */
static size_t skip_connector(struct span text, size_t offset)
{
    offset = span_skip_set(span_prefix(text, offset + 3), offset, " ,-");
    consume_word(text, &offset, (const char *[]){"t", "at", "on", "um", nullptr});
    return offset + (span_get_byte(text, offset) == ' ');
}

static bool is_word_start(struct span text, size_t offset)
{
    return byte_is_alphanumeric(text.data[offset]) &&
           !byte_is_alphanumeric(span_get_byte(text, offset - 1));
}

/* Returns the start of the date that precedes the time at `time_start`, or `time_start`. */
static size_t find_preceding_date(struct span text, size_t time_start)
{
    struct span before = span_prefix(text, time_start);
    size_t start = time_start > MAX_DATE_LENGTH ? time_start - MAX_DATE_LENGTH : 0;
    for (; start < time_start; start++) {
        size_t end = is_word_start(before, start) ? match_date(before, start) : 0;
        if (end && skip_connector(before, end) == time_start)
            break;
    }
    return start;
}

/* Classifies the nearest label word before `end`, in the same line and sentence. */
static enum time_label find_label(struct span text, size_t end)
{
    for (size_t distance = 1; distance <= end && distance <= MAX_LABEL_LENGTH; distance++) {
        size_t offset = end - distance;
        if (text.data[offset] == '\n' ||
            (text.data[offset] == '.' && span_get_byte(text, offset + 1) == ' '))
            break;
        if (!is_letter_at(text, offset) || !is_word_start(text, offset))
            continue;
        for (size_t i = 0; i < COUNT_OF(label_words); i++)
            if (span_has_prefix_ignore_case(span_suffix(text, offset), label_words[i].prefix))
                return label_words[i].label;
    }
    return LABEL_NONE;
}

/* Masks the timestamp whose hour ends at `colon`, if there is one. */
static void mask_timestamp(struct mask_writer *writer, size_t colon)
{
    struct span text = span_suffix(writer->text, writer->consumed);
    colon -= writer->consumed;
    size_t time_start = colon - 1 - is_digit_at(text, colon - 2);
    size_t end = colon + 1;
    if (is_digit_at(text, time_start - 1) || !consume_digits(text, &end, 2, 2))
        return;
    size_t next = end + 1;
    bool has_seconds = span_get_byte(text, end) == ':' && consume_digits(text, &next, 2, 2);
    if (has_seconds) {
        end = next++;
        if (byte_is_in_set(span_get_byte(text, end), ".,") && consume_digits(text, &next, 1, 9))
            end = next;
    }
    next = end + (span_get_byte(text, end) == ' ');
    if (consume_word(text, &next, (const char *[]){"am", "pm", nullptr}))
        end = next;

    size_t start = find_preceding_date(text, time_start);
    size_t date_end = start == time_start ? match_date(text, skip_connector(text, end)) : 0;
    bool has_date = start < time_start || date_end;
    enum time_label label = find_label(text, start);
    if (label == LABEL_GENERATION || (label == LABEL_NONE && has_date && has_seconds))
        mask_writer_replace(writer, writer->consumed + start,
                            writer->consumed + (date_end ? date_end : end), MASK_TIMESTAMP);
}

static bool is_url_byte(char byte)
{
    switch (byte) {
    case '"':
    case '\'':
    case '<':
    case '>':
    case ')':
    case ']':
    case '|':
        return false;
    default:
        return byte_is_visible(byte);
    }
}

/* Masks the URL after the "://" that ends at `start`, except for trailing punctuation. */
static void mask_link(struct mask_writer *writer, size_t start)
{
    size_t end = start;
    while (is_url_byte(span_get_byte(writer->text, end)))
        end++;
    while (end > start && byte_is_in_set(writer->text.data[end - 1], ".,;:!?"))
        end--;
    if (end > start)
        mask_writer_replace(writer, start, end, MASK_LINK);
}

/* Returns the offset of a colon at or after `offset`, or `text.length`. It skips only colons that
 * neither follow a digit nor precede a slash, such as those of CSS. */
static size_t find_candidate_colon(struct span text, size_t offset)
{
    for (; offset && offset + SIMD_WIDTH < text.length; offset += SIMD_WIDTH) {
        const char *block = text.data + offset;
        uint32_t colons = simd_match_byte(block, ':') &
                          (simd_match_digit(block - 1) | simd_match_byte(block + 1, '/'));
        if (colons)
            return offset + simd_find_first(colons);
    }
    return offset + span_find_byte(span_suffix(text, offset), ':');
}

bool mask_links_and_timestamps(struct span text, struct buffer *out)
{
    struct mask_writer writer = {.text = text, .out = out};
    for (size_t offset = 0; offset < text.length;) {
        size_t colon = find_candidate_colon(text, offset);
        if (colon > offset && is_digit_at(text, colon + 1) && is_digit_at(text, colon - 1))
            mask_timestamp(&writer, colon);
        else if (span_has_prefix_ignore_case(span_suffix(text, colon), "://") &&
                 is_letter_at(text, colon - 1))
            mask_link(&writer, colon + 3);
        offset = writer.consumed > colon ? writer.consumed : colon + 1;
    }
    return mask_writer_finish(&writer);
}
