/* The audit chain's two digests. */
#include "chain.h"

#include <endian.h>

struct digest chain_hash_detail(struct span salt, struct span detail)
{
    struct hasher hasher;
    hasher_begin(&hasher);
    hasher_add_field(&hasher, salt);
    hasher_add(&hasher, detail.data, detail.length);
    return hasher_end(&hasher);
}

static constexpr size_t FIELD_COUNT = 3;

/* Passes the link's bytes after `seq` to `write`. */
static void write_link(const struct chain_link *link,
                       void (*write)(void *sink, const void *data, size_t length), void *sink)
{
    uint64_t time = htobe64((uint64_t)link->time);
    write(sink, &time, sizeof time);
    const struct span fields[FIELD_COUNT] = {link->event, link->id, link->actor};
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        uint64_t length = htobe64(fields[i].length);
        write(sink, &length, sizeof length);
        write(sink, fields[i].data, fields[i].length);
    }
    write(sink, link->detail.bytes, DIGEST_SIZE);
}

static void write_to_buffer(void *buffer, const void *data, size_t length)
{
    buffer_append(buffer, data, length);
}

static void write_to_hasher(void *hasher, const void *data, size_t length)
{
    hasher_add(hasher, data, length);
}

void chain_encode_link(struct buffer *out, const struct chain_link *link)
{
    write_link(link, write_to_buffer, out);
}

struct digest chain_extend(const struct digest *chain, const struct chain_link *link)
{
    struct hasher hasher;
    hasher_begin(&hasher);
    hasher_add(&hasher, chain->bytes, DIGEST_SIZE);
    hasher_add_number(&hasher, (uint64_t)link->seq);
    write_link(link, write_to_hasher, &hasher);
    return hasher_end(&hasher);
}
