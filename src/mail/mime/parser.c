/* The MIME parser. Each line that starts with "--" is matched against the open boundaries. */
#include "parser.h"

#include <stdlib.h>

#include <sendonce/base/array.h>
#include <sendonce/mail/file_prefix.h>
#include <sendonce/mail/line_endings.h>

#include "../field.h"
#include "simd.h"

static constexpr int MAX_ENTITIES = 10000;
static constexpr int MAX_NESTING_DEPTH = 32;
static constexpr size_t MAX_HEADER_SIZE = (size_t)1 << 20;
#define DASHES CRLF "--"
static constexpr size_t DASHES_LENGTH = sizeof DASHES - 1;

/* An open multipart on the parser's stack. */
struct open_multipart {
    char boundary[MAX_BOUNDARY_LENGTH];
    size_t length;
    bool closed;
    bool is_ambiguous; /* A lenient parser could treat another line as a delimiter. */
};

/* The end of a range of content: a delimiter, or the end of the message. */
struct content_end {
    size_t end;   /* Of the content, so before the delimiter's leading CRLF. */
    size_t next;  /* After the delimiter's line. */
    size_t depth; /* Of the delimiter's multipart, from 1; or 0 at the end of the message. */
    bool closes;
};

struct mime_parser {
    struct mime_tree *tree;
    struct mail_reader *reader;
    struct open_multipart *levels;
    size_t depth;
    bool overflowed;
    struct content_headers content_headers;
    struct buffer scratch;
};

/* The state for decoding and hashing a file part during parsing. */
struct file_digest_state {
    struct transfer_decoder decoder;
    struct hasher hasher;
    size_t decoded_size;
};

/* `rest` follows a boundary. If it ends a delimiter, `*length` runs through the line end. */
static bool ends_delimiter(struct span rest, bool is_complete, struct content_end *content_end,
                           size_t *length)
{
    content_end->closes = span_has_prefix_ignore_case(rest, "--");
    size_t offset = content_end->closes ? 2 : 0;
    while (offset < rest.length && byte_is_blank(rest.data[offset]))
        offset++;
    *length = offset < rest.length ? offset + 2 : offset;
    return offset < rest.length ? span_has_prefix_ignore_case(span_suffix(rest, offset), CRLF)
                                : is_complete;
}

/* `text` starts at offset `line` and has at least MAX_LINE_LENGTH bytes, unless the message ends
 * first. The outermost matching multipart takes precedence. */
static bool is_delimiter(struct mime_parser *parser, struct span text, size_t line,
                         struct content_end *content_end)
{
    if (text.length < 2 || text.data[0] != '-' || text.data[1] != '-')
        return false;
    struct span after = span_suffix(span_prefix(text, MAX_LINE_LENGTH), 2);
    uint32_t prefix_matches = 0;
    bool found = false;
    for (size_t i = 0; i < parser->depth && !found; i++) {
        struct open_multipart *level = &parser->levels[i];
        if (level->length > after.length || level->boundary[0] != after.data[0] ||
            memcmp(after.data, level->boundary, level->length) != 0)
            continue;
        size_t length = 0;
        found = ends_delimiter(span_suffix(after, level->length), text.length < MAX_LINE_LENGTH,
                               content_end, &length) &&
                !level->closed;
        content_end->depth = i + 1;
        content_end->next = line + 2 + level->length + length;
        level->is_ambiguous |= !found && (content_end->closes || level->closed);
        prefix_matches |= UINT32_C(1) << i;
    }
    for (; !found && prefix_matches; prefix_matches &= prefix_matches - 1)
        parser->levels[simd_find_first(prefix_matches)].is_ambiguous = true;
    return found;
}

static bool is_delimiter_at(struct mime_parser *parser, size_t line,
                            struct content_end *content_end)
{
    return is_delimiter(parser, mail_reader_peek(parser->reader, line, MAX_LINE_LENGTH), line,
                        content_end);
}

/* Returns the offset of the first DASHES in `text`, or the first offset at which it cannot fit.
 * `text` has at least DASHES_LENGTH bytes. */
static size_t find_dashes(struct span text)
{
    size_t limit = text.length - DASHES_LENGTH + 1;
    for (size_t offset = 0;; offset++) {
        /* The search starts at the LF of a match at `offset`, and returns its first dash. */
        offset += line_find_leading_byte(span_suffix(text, offset + 1), '-') - 1;
        if (offset >= limit)
            return limit;
        if (memcmp(text.data + offset, DASHES, DASHES_LENGTH) == 0)
            return offset;
    }
}

static void digest_file_chunk(struct mime_parser *parser, struct file_digest_state *file,
                              struct span chunk)
{
    if (file) {
        chunk = decoder_feed(&file->decoder, chunk, &parser->scratch);
        hasher_add(&file->hasher, chunk.data, chunk.length);
        file->decoded_size += chunk.length;
    }
}

/* Scans from the line at `offset` to the next delimiter. Hashes the content into `file` unless it
 * is nullptr. */
static struct content_end find_content_end(struct mime_parser *parser, size_t offset,
                                           struct file_digest_state *file)
{
    struct content_end content_end = {.end = offset < 2 ? 0 : offset - 2};
    if (is_delimiter_at(parser, offset, &content_end))
        return content_end;
    for (;;) {
        struct span text =
            span_prefix(mail_reader_peek(parser->reader, offset, DASHES_LENGTH), READER_CHUNK_SIZE);
        if (text.length < DASHES_LENGTH) {
            digest_file_chunk(parser, file, text);
            return (struct content_end){.end = offset + text.length};
        }
        size_t length = find_dashes(text);
        digest_file_chunk(parser, file, span_slice(text, 0, length));
        offset += length;
        if (length + DASHES_LENGTH > text.length)
            continue;
        content_end.end = offset;
        offset += 2;
        if (is_delimiter_at(parser, offset, &content_end))
            return content_end;
        digest_file_chunk(parser, file, span_from_string(CRLF));
    }
}

/* Sets the header's end and the body's start. Returns false if there is no valid header, in which
 * case the whole entity is the body. */
static bool find_header(struct mime_parser *parser, struct mime_entity *entity)
{
    size_t start = entity->header.start;
    entity->header.end = entity->body.start = start;
    for (size_t length = 0; length <= MAX_HEADER_SIZE;) {
        struct span line =
            span_suffix(mail_reader_peek(parser->reader, start, length + MAX_LINE_LENGTH), length);
        struct content_end content_end;
        bool blank = line.length >= 2 && memcmp(line.data, CRLF, 2) == 0;
        if (blank || !line.length || is_delimiter(parser, line, start + length, &content_end)) {
            entity->header.end = start + length;
            entity->body.start = start + length + (blank ? 2 : 0);
            return true;
        }
        /* A message with no header is passed on as text, so that is regular. */
        if (!length && !field_has_valid_start(line))
            return !parser->depth;
        size_t end;
        while ((end = span_find_byte(line, '\n')) == line.length && line.length) {
            length += line.length;
            if (length > MAX_HEADER_SIZE)
                return false;
            line = span_suffix(mail_reader_peek(parser->reader, start, length + 1), length);
        }
        length += end + (line.length > 0);
    }
    return false;
}

/* MAX_NESTING_DEPTH bounds the recursion. */
static struct content_end parse_entity(struct mime_parser *parser, size_t start, bool in_digest);

static struct content_end parse_multipart(struct mime_parser *parser, size_t index)
{
    struct span boundary = parser->content_headers.boundary;
    bool is_digest = span_equal_ignore_case(parser->content_headers.media_type, "multipart/digest");
    struct open_multipart *level = &parser->levels[parser->depth++];
    *level = (struct open_multipart){.length = boundary.length};
    memcpy(level->boundary, boundary.data, boundary.length);

    size_t start = parser->tree->entities[index].body.start;
    struct content_end content_end = find_content_end(parser, start, nullptr);
    struct byte_range preamble = {start, content_end.end};
    struct byte_range epilogue = {};
    while (content_end.depth == parser->depth && !content_end.closes)
        content_end = parse_entity(parser, content_end.next, is_digest);
    if (content_end.depth == parser->depth) {
        level->closed = true;
        epilogue.start = content_end.next;
        content_end = find_content_end(parser, content_end.next, nullptr);
        epilogue.end = content_end.end;
    }
    parser->depth--;

    struct mime_entity *entity = &parser->tree->entities[index];
    entity->preamble = preamble;
    entity->epilogue = epilogue;
    entity->descendants = parser->tree->count - index - 1;
    entity->irregular = !level->closed || level->is_ambiguous || !entity->descendants;
    return content_end;
}

static struct content_end parse_file(struct mime_parser *parser, struct mime_entity *entity)
{
    struct file_digest_state file = {.decoder.encoding = parser->content_headers.encoding};
    hasher_begin(&file.hasher);
    struct content_end content_end = find_content_end(parser, entity->body.start, &file);
    struct span last = decoder_finish(&file.decoder, &parser->scratch);
    hasher_add(&file.hasher, last.data, last.length);
    entity->content_digest = hasher_end(&file.hasher);
    entity->decoded_size = file.decoded_size + last.length;
    entity->irregular = file.decoder.invalid;
    entity->digested = !entity->irregular;
    return content_end;
}

static struct content_end parse_entity(struct mime_parser *parser, size_t start, bool in_digest)
{
    struct mime_tree *tree = parser->tree;
    struct content_end content_end = {.end = READER_END};
    if (tree->count == MAX_ENTITIES) {
        parser->overflowed = true;
        return content_end;
    }
    size_t index = tree->count++;
    tree->entities =
        array_reserve_item(tree->entities, index, &tree->capacity, sizeof *tree->entities);
    struct mime_entity *entity = &tree->entities[index];
    *entity = (struct mime_entity){.header.start = start, .in_digest = in_digest};
    bool has_header = find_header(parser, entity);
    struct content_headers *content_headers = &parser->content_headers;
    mime_entity_parse_header(entity, parser->reader, content_headers);
    entity->has_content_id = content_headers->content_id.data != nullptr;
    entity->irregular =
        !has_header || content_headers->irregular ||
        (content_headers->kind == PART_MULTIPART && parser->depth == MAX_NESTING_DEPTH);

    if (!entity->irregular && content_headers->kind == PART_MULTIPART)
        content_end = parse_multipart(parser, index);
    else if (!entity->irregular && content_headers->kind == PART_FILE)
        content_end = parse_file(parser, entity);
    else if (parser->depth)
        content_end = find_content_end(parser, entity->body.start, nullptr);
    tree->entities[index].body.end = content_end.end;
    return content_end;
}

void mime_tree_parse(struct mime_tree *tree, struct mail_reader *reader)
{
    *tree = (struct mime_tree){};
    UNINITIALIZED struct open_multipart levels[MAX_NESTING_DEPTH];
    struct mime_parser parser = {.tree = tree, .reader = reader, .levels = levels};
    parse_entity(&parser,
                 file_prefix_get_length(mail_reader_peek(reader, 0, FILE_PREFIX_LOOKAHEAD)), false);
    if (parser.overflowed) {
        tree->count = 1;
        tree->entities->descendants = 0;
        tree->entities->irregular = true;
    }
    content_headers_destroy(&parser.content_headers);
    buffer_destroy(&parser.scratch);
}

struct span mime_entity_parse_header(const struct mime_entity *entity, struct mail_reader *reader,
                                     struct content_headers *content_headers)
{
    size_t length = entity->header.end - entity->header.start;
    struct span header =
        span_prefix(mail_reader_peek(reader, entity->header.start, length), length);
    content_headers_parse(content_headers, header, entity->in_digest);
    return header;
}

void mime_tree_destroy(struct mime_tree *tree)
{
    free(tree->entities);
    *tree = (struct mime_tree){};
}
