/* Splits PDF syntax (ISO 32000-1 section 7.2) into statements. A statement is a sequence of values
 * and the keyword that ends it, such as "1 0 obj" or "<< /Length 5 >> stream". */
#pragma once

#include <sendonce/base/array.h>
#include <sendonce/base/span.h>

enum pdf_token_type : uint8_t {
    PDF_NONE,
    PDF_INTEGER,
    PDF_REFERENCE, /* "12 0 R", as one token. */
    PDF_NAME,
    PDF_STRING,
    PDF_OPEN, /* Of an array or dictionary. */
    PDF_CLOSE,
    PDF_OTHER, /* A real or signed number, a Boolean or null. */
    PDF_KEYWORD,
};

struct pdf_token {
    uint32_t start; /* Offsets in the statement's `text`. */
    uint32_t end;
    uint32_t number; /* An integer's value, or a reference's object number. */
    enum pdf_token_type type;
    uint8_t depth; /* The number of enclosing arrays and dictionaries. */
    bool is_key;   /* It is a dictionary key, so the next token starts its value. */
    bool is_masked;
};

struct pdf_statement {
    struct span text; /* Borrowed. Includes leading whitespace and comments. */
    ARRAY(struct pdf_token) tokens;
};

enum pdf_lexer_result {
    PDF_COMPLETE,  /* The last token is a keyword. */
    PDF_EXHAUSTED, /* The input ended outside any string, array or dictionary. */
    PDF_TRUNCATED, /* The input ended inside one. */
    PDF_INVALID,
};

/* Reads the statement at the start of `input`, which must be shorter than 4 GiB. */
enum pdf_lexer_result pdf_read_statement(struct span input, struct pdf_statement *statement);

/* Returns the token at `index`, or one of type PDF_NONE if `index` is out of range. */
static inline struct pdf_token pdf_get_token(const struct pdf_statement *statement, size_t index)
{
    return index < statement->tokens.count ? statement->tokens.items[index] : (struct pdf_token){};
}

static inline bool pdf_token_equals(const struct pdf_statement *statement, size_t index,
                                    const char *text)
{
    struct pdf_token token = pdf_get_token(statement, index);
    return token.end - token.start == strlen(text) &&
           memcmp(statement->text.data + token.start, text, token.end - token.start) == 0;
}

/* Returns the index of the value of `key` in a dictionary at `depth`, or the token count. */
size_t pdf_find_value(const struct pdf_statement *statement, size_t depth, const char *key);
