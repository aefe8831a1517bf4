/* Makes line ends CRLF. */
#include <sendonce/mail/line_endings.h>

#include "mime/simd.h"

/* The output can be twice the input, so capacity is reserved one chunk at a time. */
static constexpr size_t CHUNK_SIZE = (size_t)16 << 10;
/* line_find_leading_byte() compares this many bytes in blocks between two calls of memchr(). */
static constexpr size_t BLOCK_SCAN_SIZE = 1024;

/* A CR is written as CRLF immediately, and `after_cr` skips a following LF. */
static char *append_byte(struct line_ending_state *state, char *out, char byte)
{
    if (state->keeps_bare_cr && (state->after_cr || byte == '\r')) {
        state->has_bare_cr |= state->after_cr && byte != '\n';
        *out++ = byte;
    } else if (byte == '\r' || (byte == '\n' && !state->after_cr)) {
        *out++ = '\r';
        *out++ = '\n';
    } else if (byte != '\n') {
        *out++ = byte;
    }
    state->after_cr = byte == '\r';
    return out;
}

/* Copies blocks up to the first bare CR or LF, and returns the number of valid bytes copied. */
static size_t copy_regular(char *out, struct span bytes)
{
    size_t offset = 0;
    uint32_t carried = 0;
    for (; offset + SIMD_WIDTH <= bytes.length; offset += SIMD_WIDTH) {
        uint32_t returns = simd_match_byte(bytes.data + offset, '\r');
        uint32_t unpaired = (returns << 1 | carried) ^ simd_match_byte(bytes.data + offset, '\n');
        memcpy(out + offset, bytes.data + offset, SIMD_WIDTH);
        if (unpaired) {
            offset += simd_find_first(unpaired);
            break;
        }
        carried = returns >> (SIMD_WIDTH - 1);
    }
    return offset - (offset && bytes.data[offset - 1] == '\r');
}

void line_endings_append(struct line_ending_state *state, struct buffer *out, struct span bytes)
{
    while (bytes.length) {
        struct span chunk = span_prefix(bytes, CHUNK_SIZE);
        char *scratch = buffer_reserve(out, 2 * chunk.length);
        char *end = scratch;
        for (size_t offset = 0; offset < chunk.length; offset++) {
            if (!state->after_cr) {
                size_t copied = copy_regular(end, span_slice(chunk, offset, chunk.length - 1));
                end += copied;
                offset += copied;
            }
            end = append_byte(state, end, chunk.data[offset]);
        }
        buffer_advance(out, (size_t)(end - scratch));
        state->mid_line = !state->after_cr && chunk.data[chunk.length - 1] != '\n';
        bytes = span_suffix(bytes, chunk.length);
    }
}

void line_endings_finish(struct line_ending_state *state, struct buffer *out)
{
    if (state->mid_line)
        buffer_append_string(out, CRLF);
    else if (state->keeps_bare_cr && state->after_cr)
        buffer_append_byte(out, '\n');
    state->mid_line = state->after_cr = false;
}

/* memchr() is fastest where `byte` is absent, as in base64, and block comparison where it is
 * common. */
size_t line_find_leading_byte(struct span text, char byte)
{
    for (size_t offset = 1; offset < text.length;) {
        offset += span_find_byte(span_suffix(text, offset), byte);
        if (offset == text.length || text.data[offset - 1] == '\n')
            return offset;
        size_t end = span_prefix(text, offset + BLOCK_SCAN_SIZE).length;
        for (offset++; offset + SIMD_WIDTH <= end; offset += SIMD_WIDTH) {
            uint32_t matches = simd_match_byte(text.data + offset - 1, '\n') &
                               simd_match_byte(text.data + offset, byte);
            if (matches)
                return offset + simd_find_first(matches);
        }
    }
    return text.length;
}
