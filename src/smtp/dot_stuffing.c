/* Doubles the dot that starts a line. */
#include <sendonce/smtp/dot_stuffing.h>

#include <sendonce/mail/line_endings.h>

/* Returns the offset of the first dot that starts a line, or `piece.length`, which must not be 0.
 */
static size_t find_first_dot(const struct dot_stuffing *stuffing, struct span piece)
{
    return !stuffing->mid_line && piece.data[0] == '.' ? 0 : line_find_leading_byte(piece, '.');
}

void dot_stuffing_append(struct dot_stuffing *stuffing, struct buffer *out, struct span piece)
{
    if (!piece.length)
        return;
    /* Each dot is appended with the text before it, and again with the text after it. */
    for (size_t dot = find_first_dot(stuffing, piece); dot < piece.length;
         dot = line_find_leading_byte(piece, '.')) {
        buffer_append(out, piece.data, dot + 1);
        span_consume(&piece, dot);
    }
    buffer_append(out, piece.data, piece.length);
    stuffing->mid_line = piece.data[piece.length - 1] != '\n';
}

void dot_stuffing_apply(struct dot_stuffing *stuffing, struct buffer *out, size_t start,
                        struct buffer *scratch)
{
    struct span piece = span_suffix(buffer_get_span(out), start);
    if (!piece.length)
        return;
    size_t dot = find_first_dot(stuffing, piece);
    stuffing->mid_line = dot && piece.data[dot - 1] != '\n';
    buffer_truncate(scratch, 0);
    buffer_append(scratch, piece.data + dot, piece.length - dot);
    buffer_truncate(out, start + dot);
    dot_stuffing_append(stuffing, out, buffer_get_span(scratch));
}

void dot_stuffing_end(struct dot_stuffing *stuffing, struct buffer *out)
{
    if (stuffing->mid_line)
        buffer_append_string(out, "\r\n");
    stuffing->mid_line = false;
}
