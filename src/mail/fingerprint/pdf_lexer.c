/* The PDF tokenizer. */
#include "pdf_lexer.h"

static constexpr size_t MAX_TOKENS = (size_t)1 << 18;
static constexpr size_t MAX_DEPTH = 64;

enum : uint8_t {
    CLASS_REGULAR,
    CLASS_WHITESPACE,
    CLASS_DELIMITER
};

static const uint8_t byte_classes[256] = {
    ['\0'] = CLASS_WHITESPACE, ['\t'] = CLASS_WHITESPACE, ['\n'] = CLASS_WHITESPACE,
    ['\f'] = CLASS_WHITESPACE, ['\r'] = CLASS_WHITESPACE, [' '] = CLASS_WHITESPACE,
    ['('] = CLASS_DELIMITER,   [')'] = CLASS_DELIMITER,   ['<'] = CLASS_DELIMITER,
    ['>'] = CLASS_DELIMITER,   ['['] = CLASS_DELIMITER,   [']'] = CLASS_DELIMITER,
    ['/'] = CLASS_DELIMITER,   ['%'] = CLASS_DELIMITER,
};

static size_t skip_whitespace_and_comments(struct span input, size_t offset)
{
    for (bool in_comment = false; offset < input.length; offset++) {
        char byte = input.data[offset];
        in_comment = byte == '%' || (in_comment && byte != '\r' && byte != '\n');
        if (!in_comment && byte_classes[(unsigned char)byte] != CLASS_WHITESPACE)
            break;
    }
    return offset;
}

/* Returns the length of the literal string that starts `text`, or more than `text.length`. */
static size_t get_string_length(struct span text)
{
    size_t offset = 1;
    for (size_t depth = 1; offset < text.length; offset++) {
        char byte = text.data[offset];
        offset += byte == '\\';
        depth += byte == '(';
        if (byte == ')' && !--depth)
            break;
    }
    return offset + 1;
}

static enum pdf_token_type classify_word(struct span word, uint32_t *number)
{
    int64_t value;
    if (span_parse_number(word, UINT32_MAX, &value)) {
        *number = (uint32_t)value;
        return PDF_INTEGER;
    }
    if (word.data[0] == '/')
        return PDF_NAME;
    if (word.length == 1 && word.data[0] == 'R')
        return PDF_REFERENCE;
    return word.data[0] < 'a' || span_equal_ignore_case(word, "true") ||
                   span_equal_ignore_case(word, "false") || span_equal_ignore_case(word, "null")
               ? PDF_OTHER
               : PDF_KEYWORD;
}

/* Reads the token at `start`. Its `end` exceeds `input.length` if it is truncated. */
static struct pdf_token read_token(struct span input, size_t start)
{
    struct span text = span_suffix(input, start);
    struct pdf_token token = {.start = (uint32_t)start};
    char first = text.data[0];
    bool is_doubled = text.length > 1 && text.data[1] == first;
    size_t length = 1;
    if (first == '[' || first == ']') {
        token.type = first == '[' ? PDF_OPEN : PDF_CLOSE;
    } else if (first == '>' || (first == '<' && is_doubled)) {
        token.type = !is_doubled ? PDF_NONE : first == '<' ? PDF_OPEN : PDF_CLOSE;
        length = 2;
    } else if (first == '(' || first == '<') {
        token.type = PDF_STRING;
        length = first == '(' ? get_string_length(text) : span_find_byte(text, '>') + 1;
    } else if (first != ')') {
        while (length < text.length &&
               byte_classes[(unsigned char)text.data[length]] == CLASS_REGULAR)
            length++;
        token.type = classify_word(span_prefix(text, length), &token.number);
    }
    token.end = (uint32_t)(start + length);
    return token;
}

/* Merges the keyword "R", which ends at `end`, with the two integers before it. */
static bool merge_reference(struct pdf_statement *statement, uint32_t end)
{
    size_t count = statement->tokens.count;
    if (pdf_get_token(statement, count - 1).type != PDF_INTEGER ||
        pdf_get_token(statement, count - 2).type != PDF_INTEGER)
        return false;
    statement->tokens.items[count - 2].type = PDF_REFERENCE;
    statement->tokens.items[count - 2].end = end;
    statement->tokens.count--;
    return true;
}

enum pdf_lexer_result pdf_read_statement(struct span input, struct pdf_statement *statement)
{
    statement->text = input;
    statement->tokens.count = 0;
    bool is_dictionary[MAX_DEPTH + 1] = {};
    uint8_t depth = 0;
    for (size_t offset = 0;
         (offset = skip_whitespace_and_comments(input, offset)) < input.length;) {
        struct pdf_token token = read_token(input, offset);
        offset = token.end;
        /* A word at the end of the input may be the prefix of a longer one. */
        if (offset > input.length || (offset == input.length && token.type == PDF_KEYWORD))
            return PDF_TRUNCATED;
        if (token.type == PDF_REFERENCE && merge_reference(statement, token.end))
            continue;
        if (token.type == PDF_NONE || token.type == PDF_REFERENCE ||
            statement->tokens.count == MAX_TOKENS || (token.type == PDF_CLOSE && !depth) ||
            (token.type == PDF_OPEN && depth == MAX_DEPTH) || (token.type == PDF_KEYWORD && depth))
            return PDF_INVALID;
        depth -= token.type == PDF_CLOSE;
        token.depth = depth;
        token.is_key = token.type == PDF_NAME && is_dictionary[depth] &&
                       !pdf_get_token(statement, statement->tokens.count - 1).is_key;
        array_push(&statement->tokens, token);
        if (token.type == PDF_OPEN)
            is_dictionary[++depth] = input.data[token.start] == '<';
        if (token.type == PDF_KEYWORD) {
            statement->text.length = offset;
            return PDF_COMPLETE;
        }
    }
    return depth ? PDF_TRUNCATED : PDF_EXHAUSTED;
}

size_t pdf_find_value(const struct pdf_statement *statement, size_t depth, const char *key)
{
    for (size_t i = 0; i < statement->tokens.count; i++)
        if (statement->tokens.items[i].is_key && statement->tokens.items[i].depth == depth &&
            pdf_token_equals(statement, i, key))
            return i + 1;
    return statement->tokens.count;
}
