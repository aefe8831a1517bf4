/* The streaming JSON writer. */
#include <sendonce/base/json_writer.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/text.h>

static void begin_member(struct buffer *out, const char *name)
{
    char last = out->length ? out->data[out->length - 1] : '\n';
    if (last != '{' && last != '[' && last != '\n')
        buffer_append_byte(out, ',');
    if (name) {
        buffer_append_byte(out, '"');
        buffer_append_string(out, name);
        buffer_append(out, "\":", 2);
    }
}

void json_write_string(struct buffer *out, const char *name, const char *text)
{
    begin_member(out, name);
    if (text)
        text_append_json(out, span_from_string(text));
    else
        buffer_append_string(out, "null");
}

void json_write_integer(struct buffer *out, const char *name, int64_t number)
{
    begin_member(out, name);
    buffer_append_number(out, number);
}

void json_write_boolean(struct buffer *out, const char *name, bool flag)
{
    begin_member(out, name);
    buffer_append_string(out, flag ? "true" : "false");
}

void json_write_time(struct buffer *out, const char *name, int64_t time_ms)
{
    char text[CLOCK_TEXT_SIZE];
    json_write_string(out, name, clock_format(time_ms, text));
}

void json_write_open(struct buffer *out, const char *name, char bracket)
{
    begin_member(out, name);
    buffer_append_byte(out, bracket);
}

void json_write_close(struct buffer *out, char bracket)
{
    buffer_append_byte(out, bracket);
}
