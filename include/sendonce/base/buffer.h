/* A growable byte string. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <sendonce/base/span.h>

/* A zero-initialized buffer is empty. If `data` is not nullptr, `data[length]` is NUL. */
struct buffer {
    char *data;
    size_t length;
    size_t capacity;
};

/* Reserves capacity for `extra` more bytes and returns the write position. Call buffer_advance()
 * after writing. */
char *buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_advance(struct buffer *buffer, size_t written);
void buffer_append(struct buffer *buffer, const void *data, size_t length);
void buffer_append_string(struct buffer *buffer, const char *string);
void buffer_append_byte(struct buffer *buffer, char byte);
void buffer_append_number(struct buffer *buffer, int64_t number);
/* Appends "12,345". `count` must not be negative. */
void buffer_append_count(struct buffer *out, int64_t count);
[[gnu::format(printf, 2, 3)]] void buffer_format(struct buffer *buffer, const char *format, ...);
[[gnu::format(printf, 2, 0)]] void buffer_vformat(struct buffer *buffer, const char *format,
                                                  va_list arguments);
/* Removes the first `length` bytes. It moves the remainder, so call it once per batch. */
void buffer_consume(struct buffer *buffer, size_t length);
void buffer_truncate(struct buffer *buffer, size_t length);
/* Returns the contents as a borrowed string, never nullptr. */
const char *buffer_get_string(const struct buffer *buffer);
struct span buffer_get_span(const struct buffer *buffer);
/* Returns the contents, never nullptr, and empties `buffer`. The caller frees the result. */
char *buffer_detach(struct buffer *buffer);
void buffer_destroy(struct buffer *buffer);

/* Declares a buffer that is destroyed when it goes out of scope: `AUTO_BUFFER name = {};`. */
#define AUTO_BUFFER [[gnu::cleanup(buffer_destroy)]] struct buffer
