/* A growable byte string. */
#include <sendonce/base/buffer.h>

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>

char *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (extra >= buffer->capacity - buffer->length) {
        assert(extra < SIZE_MAX / 4 - buffer->length);
        size_t needed = buffer->length + extra + 1;
        size_t doubled = buffer->capacity ? buffer->capacity * 2 : 64;
        buffer->capacity = needed > doubled ? needed : doubled;
        buffer->data = memory_resize(buffer->data, buffer->capacity, 1);
        buffer->data[buffer->length] = '\0';
    }
    return buffer->data + buffer->length;
}

void buffer_advance(struct buffer *buffer, size_t written)
{
    assert(written < buffer->capacity - buffer->length);
    buffer->length += written;
    buffer->data[buffer->length] = '\0';
}

void buffer_append(struct buffer *buffer, const void *data, size_t length)
{
    char *destination = buffer_reserve(buffer, length);
    if (length)
        memcpy(destination, data, length);
    buffer_advance(buffer, length);
}

void buffer_append_string(struct buffer *buffer, const char *string)
{
    buffer_append(buffer, string, strlen(string));
}

void buffer_append_byte(struct buffer *buffer, char byte)
{
    *buffer_reserve(buffer, 1) = byte;
    buffer_advance(buffer, 1);
}

void buffer_append_number(struct buffer *buffer, int64_t number)
{
    char digits[20];
    size_t start = sizeof digits;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        digits[--start] = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest);
    if (number < 0)
        digits[--start] = '-';
    buffer_append(buffer, digits + start, sizeof digits - start);
}

void buffer_vformat(struct buffer *buffer, const char *format, va_list arguments)
{
    va_list arguments_copy;
    va_copy(arguments_copy, arguments);
    char *destination = buffer_reserve(buffer, 0);
    size_t available = buffer->capacity - buffer->length;
    int length = vsnprintf(destination, available, format, arguments);
    assert(length >= 0);
    if ((size_t)length >= available)
        vsnprintf(buffer_reserve(buffer, (size_t)length), (size_t)length + 1, format,
                  arguments_copy);
    va_end(arguments_copy);
    buffer_advance(buffer, (size_t)length);
}

void buffer_append_count(struct buffer *out, int64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            buffer_append_byte(out, ',');
        buffer_append_byte(out, digits[i]);
    }
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(buffer, format, arguments);
    va_end(arguments);
}

void buffer_consume(struct buffer *buffer, size_t length)
{
    assert(length <= buffer->length);
    if (length) {
        memmove(buffer->data, buffer->data + length, buffer->length - length);
        buffer_truncate(buffer, buffer->length - length);
    }
}

void buffer_truncate(struct buffer *buffer, size_t length)
{
    assert(length <= buffer->length);
    buffer->length = length;
    if (buffer->data)
        buffer->data[length] = '\0';
}

const char *buffer_get_string(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

struct span buffer_get_span(const struct buffer *buffer)
{
    return (struct span){buffer_get_string(buffer), buffer->length};
}

char *buffer_detach(struct buffer *buffer)
{
    char *data = buffer->data ? buffer->data : string_copy("");
    *buffer = (struct buffer){};
    return data;
}

void buffer_destroy(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){};
}
