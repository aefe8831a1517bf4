/* Human-readable output. All text is escaped, so mail content cannot inject terminal control
 * sequences. Colour and truncation apply only on a terminal. */
#pragma once

#include <jansson.h>

#include <sendonce/base/buffer.h>

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
    STYLE_COMMAND,
};

/* The style for a status, an outcome, a condition or an event. */
enum style style_for_keyword(const char *word);
/* Returns the style for the `status` and `delivery` of an operation or recipient. */
enum style style_for_state(const json_t *object);

/* `escaped_text` must come from text_append_escaped(). */
void append_styled(struct buffer *out, enum style style, struct span escaped_text);
/* Prints part of a line. */
[[gnu::format(printf, 2, 3)]] void print_text(enum style style, const char *format, ...);
/* Prints the rest of a line. */
[[gnu::format(printf, 2, 3)]] void print_line(enum style style, const char *format, ...);
/* Prints a paragraph, broken at spaces, with each line indented. */
void print_paragraph(int indent, const char *text);
/* Prints a diagnostic line to standard error. */
[[gnu::format(printf, 1, 2)]] void print_notice(const char *format, ...);

/* Returns "" if `count` is 1, otherwise "s". */
const char *get_plural_suffix(int64_t count);
/* Appends the time elapsed since the timestamp `time`: "3h". */
void append_age(struct buffer *out, const char *time);
/* Appends the timestamp `time` in UTC: "2027-01-02 17:25:44". */
void append_time(struct buffer *out, const char *time);
/* Appends "held (unknown)" for an object with a status and a reason. */
void append_state(struct buffer *out, const json_t *object);
/* Appends "on-conflict" for the parameter name "on_conflict". */
void append_option_name(struct buffer *out, const char *parameter);
#define ERASED "(erased)"

/* Returns the subject of `operation` or a placeholder, never an empty string. */
const char *get_display_subject(const json_t *operation);
/* Appends "a@example.com +2" for an array of addresses, or of objects that have one. */
void append_addresses(struct buffer *out, const json_t *recipients);

/* Returns the display width of the UTF-8 string `text`. */
size_t terminal_measure_width(const char *text);
/* Returns the byte length of the longest prefix of `text` that fits in `columns`. */
size_t terminal_fit(const char *text, size_t columns);
/* Returns the width of standard output, or 0 if it is not a terminal. */
size_t terminal_get_columns(void);

/* Returns true if standard input and standard error are terminals. */
bool terminal_is_interactive(void);
/* Prompts with `question`. Returns true for "y" or "yes". */
bool terminal_confirm(const char *question);
