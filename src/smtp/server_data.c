/* Reading DATA (RFC 5321 section 4.5.2). If any command ended in CRLF, only CRLF.CRLF ends it,
 * which prevents SMTP smuggling. */
#include <sendonce/smtp/server_data.h>

#include <string.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/span.h>
#include <sendonce/mail/line_endings.h>

/* A client that sends a file with LF line ends adds a CRLF to make the terminator. That CRLF is no
 * part of the file, and as a blank line it would change the hash of a multipart message. */
static const char *const terminators[] = {
    [DATA_AFTER_CRLF] = ".\r\n",
    [DATA_AFTER_BARE_LF] = "\r\n.\r\n",
};

/* These follow any line ending. */
static const char *const session_terminators[][2] = {
    [COMMAND_ENDING_LF] = {".\n", ".\r\n"},
    [COMMAND_ENDING_CRCRLF] = {".\r\r\n"},
};

/* After a bare LF some clients double a dot and some do not, so only a pair counts. */
static bool is_stuffed_dot(enum data_parser_state state, char next)
{
    return state == DATA_AFTER_CRLF ? next != '\r' && next != '\n' : next == '.';
}

static bool ends_with(const char *data, size_t length, const char *end)
{
    return length >= strlen(end) && memcmp(data + length - strlen(end), end, strlen(end)) == 0;
}

/* Returns the length, at least 1, of the prefix before a possible stuffed dot or terminator. */
static size_t measure_literal_text(struct span input)
{
    size_t length = line_find_leading_byte(input, '.');
    if (ends_with(input.data, length, "\n\r\n"))
        return length - 2;
    return length - ends_with(input.data, length, "\n\r");
}

static enum data_parser_state get_next_state(enum data_parser_state before, struct span text)
{
    char last = text.data[text.length - 1];
    if (last != '\n')
        return last == '\r' ? DATA_AFTER_CR : DATA_MID_LINE;
    bool after_cr = text.length > 1 ? text.data[text.length - 2] == '\r' : before == DATA_AFTER_CR;
    return after_cr ? DATA_AFTER_CRLF : DATA_AFTER_BARE_LF;
}

enum data_step data_parse_next(enum data_parser_state *state, enum command_ending ending,
                               struct span *input, struct span *text)
{
    if (!input->length)
        return DATA_NEEDS_INPUT;
    if (*state == DATA_AFTER_CRLF || *state == DATA_AFTER_BARE_LF) {
        const char *candidates[] = {terminators[*state], session_terminators[ending][0],
                                    session_terminators[ending][1]};
        for (size_t i = 0; i < COUNT_OF(candidates) && candidates[i]; i++) {
            struct span end = span_from_string(candidates[i]);
            bool is_complete = input->length >= end.length;
            if (memcmp(input->data, end.data, is_complete ? end.length : input->length) != 0)
                continue;
            if (!is_complete)
                return DATA_NEEDS_INPUT;
            span_consume(input, end.length);
            return DATA_END;
        }
        if (input->data[0] == '.') {
            if (input->length < 2)
                return DATA_NEEDS_INPUT;
            span_consume(input, is_stuffed_dot(*state, input->data[1]));
        }
    }
    *text = span_consume(input, measure_literal_text(*input));
    *state = get_next_state(*state, *text);
    return DATA_TEXT;
}
