/* Makes a message safe to send after DATA (RFC 5321 section 4.5.2), a piece at a time. */
#pragma once

#include <sendonce/base/buffer.h>

/* Zero is the start of a message. */
struct dot_stuffing {
    bool mid_line;
};

void dot_stuffing_append(struct dot_stuffing *stuffing, struct buffer *out, struct span piece);
/* Like dot_stuffing_append(), for a piece that is already in `out` from offset `start`. It copies
 * nothing, through `scratch`, unless a line starts with a dot. */
void dot_stuffing_apply(struct dot_stuffing *stuffing, struct buffer *out, size_t start,
                        struct buffer *scratch);
/* Ends an unfinished last line, so that only ".\r\n" is left to send. */
void dot_stuffing_end(struct dot_stuffing *stuffing, struct buffer *out);
