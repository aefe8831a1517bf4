/* Line ends as on the wire: a bare LF or a bare CR becomes CRLF, and the last line gets one. */
#pragma once

#include <sendonce/base/buffer.h>

/* Zero-initialize before use. */
struct line_ending_state {
    bool keeps_bare_cr; /* An option: bare CRs are copied, for mail/repair.h. */
    bool has_bare_cr;   /* A result of that option. */
    bool after_cr;
    bool mid_line;
};

void line_endings_append(struct line_ending_state *state, struct buffer *out, struct span bytes);
void line_endings_finish(struct line_ending_state *state, struct buffer *out);

/* Returns the offset of the first `byte` in `text` that follows an LF, or `text.length`. */
size_t line_find_leading_byte(struct span text, char byte);
