/* Finds an address in text: literally, escaped as in URLs and HTML, or embedded in another address
 * by VERP or SRS. */
#include "address_match.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include <jansson.h>

#include <sendonce/base/text.h>
#include <sendonce/mail/address_list.h>
#include <sendonce/mail/idn.h>
#include <sendonce/smtp/dsn.h>

static constexpr size_t NO_MATCH = SIZE_MAX;
/* RFC 5321 allows 64 bytes, which VERP and SRS often exceed. */
static constexpr size_t MAX_LOCAL_PART_LENGTH = 256;

/* The first bytes of the formats in match_escape(). */
#define ESCAPE_BYTES "%+=&"

struct address_spans {
    struct span local;
    struct span domain;
};

static bool is_address_byte(struct span text, size_t at, const char *punctuation)
{
    if (at >= text.length)
        return false;
    unsigned char byte = (unsigned char)text.data[at];
    return byte && byte < 0x80 && (isalnum(byte) || strchr(punctuation, byte));
}

/* The match_ functions return the index after the match. `at` may be NO_MATCH. */
static size_t match_literal(struct span text, size_t at, const char *literal)
{
    size_t length = strlen(literal);
    return at < text.length && text.length - at >= length &&
                   strncasecmp(text.data + at, literal, length) == 0
               ? at + length
               : NO_MATCH;
}

/* The formats are percent-encoding (twice and once), xtext, quoted-printable and HTML. */
static size_t match_escape(struct span text, size_t at, unsigned char byte)
{
    static const struct {
        const char *prefix;
        bool is_decimal;
        const char *suffix;
    } formats[] = {{"%25", false, ""}, {"%", false, ""},   {"+", false, ""},   {"=", false, ""},
                   {"&#", true, ";"},  {"&#0", true, ";"}, {"&#x", false, ";"}};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        size_t end = match_literal(text, at, formats[i].prefix);
        if (end == NO_MATCH)
            continue;
        char rest[8];
        snprintf(rest, sizeof rest, formats[i].is_decimal ? "%u%s" : "%02x%s", byte,
                 formats[i].suffix);
        end = match_literal(text, end, rest);
        if (end != NO_MATCH)
            return end;
    }
    return NO_MATCH;
}

/* Matches `expected` in any ASCII case, with any of its bytes escaped. */
static size_t match_text(struct span text, size_t at, struct span expected)
{
    for (size_t i = 0; i < expected.length; i++) {
        if (at >= text.length)
            return NO_MATCH;
        unsigned char byte = (unsigned char)expected.data[i];
        unsigned char found = (unsigned char)text.data[at];
        size_t end =
            byte_is_in_set((char)found, ESCAPE_BYTES) ? match_escape(text, at, byte) : NO_MATCH;
        at = end != NO_MATCH || tolower(found) != tolower(byte) ? end : at + 1;
    }
    return at;
}

static size_t match_string(struct span text, size_t at, const char *expected)
{
    return match_text(text, at, span_from_string(expected));
}

static bool is_after_escaped_delimiter(struct span text, size_t start)
{
    for (const char *delimiter = " \"&,/:;<="; *delimiter; delimiter++)
        for (size_t length = strlen("%00"); length <= strlen("%2500") && length <= start;
             length += 2)
            if (text.data[start - length] == '%' &&
                match_escape(text, start - length, (unsigned char)*delimiter) == start)
                return true;
    return false;
}

/* Returns false if the local part starts earlier. `punctuation` extends it only after a letter or
 * digit. */
static bool is_start_of_address(struct span text, size_t start, const char *punctuation)
{
    while (!is_address_byte(text, start - 1, "") && is_address_byte(text, start - 1, punctuation))
        start--;
    return !is_address_byte(text, start - 1, "") || is_after_escaped_delimiter(text, start);
}

/* A dot or a dash extends the domain only if a letter or digit follows it. */
static bool is_end_of_domain(struct span text, size_t end)
{
    return end != NO_MATCH && !is_address_byte(text, end, "") &&
           !(is_address_byte(text, end, ".-") && is_address_byte(text, end + 1, ""));
}

static bool is_inside_local_part(struct span text, size_t at)
{
    for (size_t limit = at + MAX_LOCAL_PART_LENGTH; at < limit; at++) {
        if (match_string(text, at, "@") != NO_MATCH)
            return true;
        if (!is_address_byte(text, at, "._+-="))
            break;
    }
    return false;
}

static size_t match_local_then_domain(struct span text, size_t start, struct address_spans address)
{
    /* VERP uses "=", and the others replace "@" in forwarders' and list servers' addresses. */
    static const char *const separators[] = {"=", "%", "_at_", "-at-"};
    size_t local_end = match_text(text, start, address.local);
    if (local_end == NO_MATCH)
        return NO_MATCH;
    size_t end = match_text(text, match_string(text, local_end, "@"), address.domain);
    if (is_end_of_domain(text, end) && is_start_of_address(text, start, "._%+-'"))
        return end;
    /* VERP puts "+" or "-" after its prefix, so those do not extend the local part. */
    for (size_t i = 0; i < COUNT_OF(separators); i++) {
        end = match_text(text, match_string(text, local_end, separators[i]), address.domain);
        if (is_end_of_domain(text, end) && is_inside_local_part(text, end) &&
            is_start_of_address(text, start, "._'"))
            return end;
    }
    return NO_MATCH;
}

/* SRS has the form SRS0=hash=time=domain=local@forwarder. */
static size_t match_domain_then_local(struct span text, size_t start, struct address_spans address)
{
    size_t domain_end = match_text(text, start, address.domain);
    size_t end = match_text(text, match_string(text, domain_end, "="), address.local);
    return match_string(text, end, "@") != NO_MATCH && is_start_of_address(text, start, ".-")
               ? end
               : NO_MATCH;
}

static struct address_spans split_address(const char *address)
{
    const char *sign = strrchr(address, '@');
    return (struct address_spans){{address, (size_t)(sign - address)}, span_from_string(sign + 1)};
}

/* A match can start only at two bytes whose entries have a common bit. */
struct start_filter {
    uint8_t first[UCHAR_MAX + 1];
    uint8_t second[UCHAR_MAX + 1];
};

enum : uint8_t {
    START_OF_ANYTHING = 1,
    START_OF_LOCAL = 2,
    START_OF_DOMAIN = 4
};

static void add_both_cases(uint8_t table[static UCHAR_MAX + 1], char byte, uint8_t bit)
{
    table[tolower((unsigned char)byte)] |= bit;
    table[toupper((unsigned char)byte)] |= bit;
}

static void add_start(struct start_filter *filter, struct span expected, uint8_t bit)
{
    if (expected.length < 2 || !byte_is_alphanumeric(expected.data[0])) {
        add_both_cases(filter->first, expected.data[0], START_OF_ANYTHING);
        return;
    }
    add_both_cases(filter->first, expected.data[0], bit);
    add_both_cases(filter->second, expected.data[1], bit);
    for (const char *byte = ESCAPE_BYTES; *byte; byte++)
        filter->second[(unsigned char)*byte] |= bit;
}

/* Returns the first range that `match` accepts, whose `data` is nullptr if there is none. */
static struct span find_match(struct span text, const char *address,
                              size_t (*match)(struct span text, size_t start,
                                              struct address_spans address))
{
    struct address_spans parts = split_address(address);
    struct start_filter filter = {.first = {['%'] = START_OF_ANYTHING, ['&'] = START_OF_ANYTHING}};
    memset(filter.second, START_OF_ANYTHING, sizeof filter.second);
    add_start(&filter, parts.local, START_OF_LOCAL);
    add_start(&filter, parts.domain, START_OF_DOMAIN);
    const unsigned char *bytes = (const unsigned char *)text.data;
    /* An address has more than one byte. */
    for (size_t start = 0; start + 1 < text.length; start++) {
        if (!(filter.first[bytes[start]] & filter.second[bytes[start + 1]]))
            continue;
        size_t end = match(text, start, parts);
        if (end != NO_MATCH)
            return (struct span){text.data + start, end - start};
    }
    return (struct span){};
}

static size_t match_address(struct span text, size_t start, struct address_spans address)
{
    size_t end = match_local_then_domain(text, start, address);
    return end != NO_MATCH ? end : match_domain_then_local(text, start, address);
}

static struct span find_spelling(struct span text, const char *address)
{
    return find_match(text, address, match_address);
}

static struct span choose_earlier(struct span first, struct span second)
{
    return second.data && (!first.data || second.data < first.data) ? second : first;
}

/* Returns the first mention in any spelling, whose `data` is nullptr if there is none. */
static struct span find_mention(struct span text, const char *address)
{
    struct span first = find_spelling(text, address);
    AUTO_FREE char *corrected = address_correct_dots(address);
    if (corrected)
        first = choose_earlier(first, find_mention(text, corrected));
    struct idn_spellings spellings = idn_list_spellings(address);
    for (size_t i = 0; i < spellings.count; i++)
        first = choose_earlier(first, find_spelling(text, spellings.items[i]));
    idn_spellings_destroy(&spellings);
    if (text_is_ascii(span_from_string(address)))
        return first;
    AUTO_BUFFER escaped = {};
    dsn_encode_utf8_address(&escaped, span_from_string(address));
    return choose_earlier(first, find_spelling(text, escaped.data));
}

bool text_mentions(struct span text, const char *address)
{
    return find_mention(text, address).data;
}

bool string_mentions(const char *string, const char *address)
{
    return text_mentions(span_from_string(string), address);
}

/* Returns true if `address` has one spelling, in which JSON escapes nothing. */
static bool is_plain_address(const char *address)
{
    for (const char *byte = address; *byte; byte++)
        if (!byte_is_visible(*byte) || *byte == '"' || *byte == '\\')
            return false;
    AUTO_FREE char *corrected = address_correct_dots(address);
    return !corrected && !idn_is_in_address(address);
}

/* Like match_address(), without its checks of the surrounding bytes. */
static size_t match_either_order(struct span text, size_t start, struct address_spans address)
{
    size_t end = match_text(text, start, address.local);
    if (end != NO_MATCH)
        return end;
    return match_text(text, match_string(text, match_text(text, start, address.domain), "="),
                      address.local);
}

/* Returns false only if no string in `document` can mention `address`. */
static bool json_may_mention(const char *document, const char *address)
{
    if (!strcasestr(document, split_address(address).domain.data) && !strpbrk(document, "%&") &&
        !idn_is_in_address(address))
        return false;
    return !is_plain_address(address) ||
           find_match(span_from_string(document), address, match_either_order).data;
}

bool json_mentions(const char *document, const char *address)
{
    if (!document || !json_may_mention(document, address))
        return false;
    /* JSON escapes change the address and its neighbours, so each string is decoded first. */
    bool found = false;
    for (const char *at = document; !found && (at = strchr(at, '"'));) {
        json_error_t parse_status;
        json_t *string = json_loads(at, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &parse_status);
        found = string_mentions(string ? json_string_value(string) : at, address);
        at += string ? (size_t)parse_status.position : strlen(at);
        json_decref(string);
    }
    return found;
}

char *redact_address(const char *string, const char *address)
{
    struct buffer out = {};
    for (struct span found; (found = find_mention(span_from_string(string), address)).data;) {
        buffer_append(&out, string, (size_t)(found.data - string));
        buffer_append_string(&out, "(erased)");
        string = found.data + found.length;
    }
    buffer_append_string(&out, string);
    return buffer_detach(&out);
}
