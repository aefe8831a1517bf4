/* Terminal output: styles, escaping, display widths and prompts. */
#include <sendonce/cli/terminal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <utf8proc.h>

#include <sendonce/admin/call.h>
#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/os.h>
#include <sendonce/base/progress.h>
#include <sendonce/base/text.h>

static constexpr int DEFAULT_COLUMNS = 80;
static constexpr int MAX_PARAGRAPH_WIDTH = 100;

static bool is_colour_enabled(void)
{
    static int cached = -1;
    if (cached < 0)
        cached =
            supports_ansi_escapes(STDOUT_FILENO) && !span_from_string(getenv("NO_COLOR")).length;
    return cached;
}

enum style style_for_keyword(const char *word)
{
    static const struct {
        const char *word;
        enum style style;
    } styles[] = {
        {"sent", STYLE_GOOD},       {"accepted", STYLE_GOOD},     {"ok", STYLE_GOOD},
        {"open", STYLE_GOOD},       {"held", STYLE_WARNING},      {"unknown", STYLE_WARNING},
        {"paused", STYLE_WARNING},  {"throttled", STYLE_WARNING}, {"failed", STYLE_BAD},
        {"rejected", STYLE_BAD},    {"refused", STYLE_BAD},       {"suspended", STYLE_BAD},
        {"unreachable", STYLE_BAD}, {"discarded", STYLE_DIM},     {"expired", STYLE_DIM},
        {"withdrawn", STYLE_DIM},
    };
    for (size_t i = 0; i < COUNT_OF(styles); i++)
        if (strcmp(styles[i].word, word) == 0)
            return styles[i].style;
    return STYLE_PLAIN;
}

void append_styled(struct buffer *out, enum style style, struct span escaped_text)
{
    static const char *const codes[] = {"0", "1", "2", "32", "33", "31", "36"};
    static_assert(COUNT_OF(codes) == STYLE_COMMAND + 1);
    if (style != STYLE_PLAIN && is_colour_enabled())
        buffer_format(out, "\033[%sm%.*s\033[0m", codes[style], (int)escaped_text.length,
                      escaped_text.data);
    else
        buffer_append(out, escaped_text.data, escaped_text.length);
}

[[gnu::format(printf, 3, 0)]] static void print_styled(FILE *out, enum style style,
                                                       const char *format, va_list arguments)
{
    AUTO_BUFFER text = {};
    AUTO_BUFFER escaped = {};
    AUTO_BUFFER styled = {};
    buffer_vformat(&text, format, arguments);
    text_append_escaped(&escaped, buffer_get_span(&text));
    append_styled(&styled, style, span_from_string(buffer_get_string(&escaped)));
    progress_clear();
    fputs(buffer_get_string(&styled), out);
}

void print_text(enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_styled(stdout, style, format, arguments);
    va_end(arguments);
}

void print_line(enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_styled(stdout, style, format, arguments);
    va_end(arguments);
    putchar('\n');
}

void print_notice(const char *format, ...)
{
    fflush(stdout);
    va_list arguments;
    va_start(arguments, format);
    print_styled(stderr, STYLE_PLAIN, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

void print_paragraph(int indent, const char *text)
{
    size_t columns = terminal_get_columns();
    if (columns < DEFAULT_COLUMNS / 2 || columns > MAX_PARAGRAPH_WIDTH)
        columns = MAX_PARAGRAPH_WIDTH;
    while (*text) {
        size_t length = terminal_fit(text, columns - (size_t)indent - 1);
        const char *space = text[length] ? memrchr(text, ' ', length + 1) : nullptr;
        length = space ? (size_t)(space - text) : length + strcspn(text + length, " ");
        print_line(STYLE_PLAIN, "%*s%.*s", indent, "", (int)length, text);
        text += length + strspn(text + length, " ");
    }
}

const char *get_plural_suffix(int64_t count)
{
    return count == 1 ? "" : "s";
}

void append_option_name(struct buffer *out, const char *parameter)
{
    for (; *parameter; parameter++)
        buffer_append(out, *parameter == '_' ? "-" : parameter, 1);
}

void append_age(struct buffer *out, const char *time)
{
    char text[CLOCK_TEXT_SIZE];
    int64_t wall = 0;
    if (clock_parse(time, &wall)) {
        int64_t age = clock_wall_ms() - wall;
        buffer_append_string(out, duration_format(age < SECOND ? 0 : age, text));
    }
}

void append_time(struct buffer *out, const char *time)
{
    if (*time)
        buffer_format(out, "%.10s %.8s", time, strchrnul(time, 'T') + 1);
}

void append_state(struct buffer *out, const json_t *object)
{
    buffer_append_string(out, json_get_string(object, "status"));
    if (*json_get_string(object, "reason"))
        buffer_format(out, " (%s)", json_get_string(object, "reason"));
    if (*json_get_string(object, "delivery"))
        buffer_format(out, ", %s", json_get_string(object, "delivery"));
}

enum style style_for_state(const json_t *object)
{
    enum style style = style_for_keyword(json_get_string(object, "status"));
    bool has_problem = json_has_string(object, "delivery", "bounced") ||
                       json_has_string(object, "delivery", "complained");
    return style == STYLE_GOOD && has_problem ? STYLE_BAD : style;
}

void append_addresses(struct buffer *out, const json_t *recipients)
{
    const json_t *first = json_array_get(recipients, 0);
    const char *address =
        json_is_string(first) ? json_string_value(first) : json_get_string(first, "address");
    buffer_append_string(out, *address || !first ? address : ERASED);
    if (json_array_size(recipients) > 1)
        buffer_format(out, " +%zu", json_array_size(recipients) - 1);
}

const char *get_display_subject(const json_t *operation)
{
    const char *subject = json_get_string(operation, "subject");
    const json_t *recipients = json_object_get(operation, "recipients");
    for (size_t i = 0; !*subject && i < json_array_size(recipients); i++)
        if (json_has_string(json_array_get(recipients, i), "address", ""))
            return ERASED;
    return *subject ? subject : "(no subject)";
}

/* Returns the byte length of the longest prefix of `text` that fits in `*columns`, and subtracts
 * its display width from `*columns`. An invalid UTF-8 byte counts as one column. */
static size_t fit_prefix(const char *text, size_t *columns)
{
    size_t offset = 0;
    while (text[offset]) {
        utf8proc_int32_t code_point;
        utf8proc_ssize_t length =
            text[offset] == ' ' || byte_is_visible(text[offset])
                ? 0
                : utf8proc_iterate((const utf8proc_uint8_t *)text + offset, -1, &code_point);
        size_t width = length > 0 ? (size_t)utf8proc_charwidth(code_point) : 1;
        if (width > *columns)
            break;
        *columns -= width;
        offset += length > 0 ? (size_t)length : 1;
    }
    return offset;
}

size_t terminal_measure_width(const char *text)
{
    size_t remaining_columns = SIZE_MAX;
    fit_prefix(text, &remaining_columns);
    return SIZE_MAX - remaining_columns;
}

size_t terminal_fit(const char *text, size_t columns)
{
    return fit_prefix(text, &columns);
}

size_t terminal_get_columns(void)
{
    struct winsize size;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

bool terminal_is_interactive(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

bool terminal_confirm(const char *question)
{
    char answer[16];
    fflush(stdout);
    fprintf(stderr, "%s [y/N] ", question);
    struct span word = span_trim(span_from_string(fgets(answer, sizeof answer, stdin)));
    return span_equal_ignore_case(word, "y") || span_equal_ignore_case(word, "yes");
}
