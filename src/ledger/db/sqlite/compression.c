/* The SQL functions compress() and decompress(), for the details of audit events. Compressed text
 * is a Zstandard frame, stored as a blob, so it is distinct from text that was stored as it is. */
#include "compression.h"

#include <stdlib.h>

#include <zstd.h>

#include <sendonce/base/buffer.h>
#include <sendonce/base/memory.h>

/* Longer text is not compressed, so a damaged frame cannot request more memory than this. */
static constexpr size_t MAX_TEXT_SIZE = (size_t)1 << 20;

/* Common phrases of `queued` and `attempt` details, and entropy tables that
 * ZDICT_finalizeDictionary() computed from synthetic ones. Stored frames depend on every byte. */
static const unsigned char dictionary[] = {
#embed "detail.zdict"
};

/* The contexts are created on first use. */
struct compressor {
    ZSTD_CCtx *encoder;
    ZSTD_DCtx *decoder;
    struct buffer output;
};

/* With valid arguments, these calls fail only for lack of memory. */
static size_t check_result(size_t result)
{
    if (ZSTD_isError(result))
        abort();
    return result;
}

static ZSTD_CCtx *get_encoder(struct compressor *compressor)
{
    if (compressor->encoder)
        return compressor->encoder;
    ZSTD_CCtx *encoder = compressor->encoder = ZSTD_createCCtx();
    if (!encoder)
        abort();
    check_result(ZSTD_CCtx_setParameter(encoder, ZSTD_c_dictIDFlag, false));
    check_result(ZSTD_CCtx_loadDictionary(encoder, dictionary, sizeof dictionary));
    return encoder;
}

static ZSTD_DCtx *get_decoder(struct compressor *compressor)
{
    if (compressor->decoder)
        return compressor->decoder;
    ZSTD_DCtx *decoder = compressor->decoder = ZSTD_createDCtx();
    if (!decoder)
        abort();
    check_result(ZSTD_DCtx_loadDictionary(decoder, dictionary, sizeof dictionary));
    return decoder;
}

static void compress_text(sqlite3_context *context, int, sqlite3_value **arguments)
{
    struct compressor *compressor = sqlite3_user_data(context);
    const void *text = sqlite3_value_blob(*arguments);
    size_t length = (size_t)sqlite3_value_bytes(*arguments);
    if (length <= MAX_TEXT_SIZE) {
        size_t capacity = ZSTD_compressBound(length);
        char *frame = buffer_reserve(&compressor->output, capacity);
        size_t frame_size =
            check_result(ZSTD_compress2(get_encoder(compressor), frame, capacity, text, length));
        if (frame_size < length) {
            sqlite3_result_blob64(context, frame, frame_size, SQLITE_TRANSIENT);
            return;
        }
    }
    sqlite3_result_value(context, *arguments);
}

/* A damaged frame gives empty text, which `verify` reports as an edit. */
static void decompress_text(sqlite3_context *context, int, sqlite3_value **arguments)
{
    if (sqlite3_value_type(*arguments) != SQLITE_BLOB) {
        sqlite3_result_value(context, *arguments);
        return;
    }
    struct compressor *compressor = sqlite3_user_data(context);
    const void *frame = sqlite3_value_blob(*arguments);
    size_t frame_size = (size_t)sqlite3_value_bytes(*arguments);
    unsigned long long length = ZSTD_getFrameContentSize(frame, frame_size);
    if (length > MAX_TEXT_SIZE)
        length = 0;
    char *text = buffer_reserve(&compressor->output, length);
    if (ZSTD_decompressDCtx(get_decoder(compressor), text, length, frame, frame_size) != length)
        length = 0;
    sqlite3_result_text64(context, text, length, SQLITE_TRANSIENT, SQLITE_UTF8);
}

static void free_compressor(void *argument)
{
    struct compressor *compressor = argument;
    ZSTD_freeCCtx(compressor->encoder);
    ZSTD_freeDCtx(compressor->decoder);
    buffer_destroy(&compressor->output);
    free(compressor);
}

static int create_function(sqlite3 *connection, const char *name,
                           void (*function)(sqlite3_context *, int, sqlite3_value **))
{
    return sqlite3_create_function_v2(
        connection, name, 1, SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS,
        NEW(struct compressor), function, nullptr, nullptr, free_compressor);
}

int sqlite_register_compression(sqlite3 *connection)
{
    int code = create_function(connection, "compress", compress_text);
    return code ? code : create_function(connection, "decompress", decompress_text);
}
