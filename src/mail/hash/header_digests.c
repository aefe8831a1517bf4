/* The last step of the content hash, and comparing two messages without their bodies. */
#include <sendonce/mail/header_digests.h>

#include <endian.h>
#include <string.h>

#include <xxhash.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>

#define HASH_VERSION "sendonce-content-1"
static constexpr int MAX_LISTED_NAMES = 4;
static constexpr int MAX_LISTED_NAME_LENGTH = 24;

/* The short form stores these as their index plus one, so their order must never change. */
static const char *const common_names[] = {"from",
                                           "to",
                                           "cc",
                                           "reply-to",
                                           "subject",
                                           "mime-version",
                                           "list-unsubscribe",
                                           "list-unsubscribe-post"};

struct header_digest_entry {
    const char *name; /* nullptr after the last. */
    const char *digest;
};

bool ignore_list_contains(const char *list, const char *name)
{
    return text_list_contains(list, " ", name);
}

/* Returns the next entry that is not in `ignored`. `*offset` starts at `digest_size`. */
static struct header_digest_entry next_entry(struct span header_digests, size_t digest_size,
                                             size_t *offset, const char *ignored)
{
    while (*offset < header_digests.length) {
        const char *name = header_digests.data + *offset;
        size_t index = (size_t)*name - 1;
        if (index < COUNT_OF(common_names))
            name = common_names[index];
        else
            *offset += strnlen(name, header_digests.length - *offset);
        *offset += 1 + digest_size;
        if (*name && *offset <= header_digests.length && !ignore_list_contains(ignored, name))
            return (struct header_digest_entry){name, header_digests.data + *offset - digest_size};
    }
    return (struct header_digest_entry){};
}

void header_digests_begin(struct buffer *header_digests, const struct digest *body)
{
    buffer_append(header_digests, body->bytes, DIGEST_SIZE);
}

void header_digests_add(struct buffer *header_digests, struct span name,
                        const struct digest *values)
{
    buffer_append(header_digests, name.data, name.length);
    buffer_append_byte(header_digests, '\0');
    buffer_append(header_digests, values->bytes, DIGEST_SIZE);
}

struct digest header_digests_compute_hash(struct span header_digests, const char *ignored)
{
    struct hasher hasher;
    hasher_begin(&hasher);
    hasher_add_field(&hasher, span_from_string(HASH_VERSION));
    hasher_add(&hasher, header_digests.data, DIGEST_SIZE);
    size_t offset = DIGEST_SIZE;
    for (struct header_digest_entry entry;
         (entry = next_entry(header_digests, DIGEST_SIZE, &offset, ignored)).name;) {
        hasher_add_field(&hasher, span_from_string(entry.name));
        hasher_add(&hasher, entry.digest, DIGEST_SIZE);
    }
    return hasher_end(&hasher);
}

static void append_difference(struct buffer *what, size_t *count, const char *name)
{
    if (what && *count <= MAX_LISTED_NAMES)
        buffer_format(what, "%s%.*s", *count ? ", " : "", MAX_LISTED_NAME_LENGTH,
                      *count < MAX_LISTED_NAMES ? name : "and more");
    ++*count;
}

static bool lists_differ(struct span left, struct span right, size_t digest_size,
                         const char *ignored, struct buffer *what)
{
    size_t count = 0;
    if (memcmp(left.data, right.data, digest_size) != 0)
        append_difference(what, &count, "body");
    size_t left_at = digest_size;
    size_t right_at = digest_size;
    struct header_digest_entry left_item = next_entry(left, digest_size, &left_at, ignored);
    struct header_digest_entry right_item = next_entry(right, digest_size, &right_at, ignored);
    while (left_item.name || right_item.name) {
        int order = !right_item.name  ? -1
                    : !left_item.name ? 1
                                      : strcmp(left_item.name, right_item.name);
        if (order || memcmp(left_item.digest, right_item.digest, digest_size) != 0)
            append_difference(what, &count, order <= 0 ? left_item.name : right_item.name);
        if (order <= 0)
            left_item = next_entry(left, digest_size, &left_at, ignored);
        if (order >= 0)
            right_item = next_entry(right, digest_size, &right_at, ignored);
    }
    return count > 0;
}

bool header_digests_differ(struct span left, struct span right, const char *ignored,
                           struct buffer *what)
{
    return lists_differ(left, right, DIGEST_SIZE, ignored, what);
}

bool short_digests_differ(struct span left, struct span right, const char *ignored,
                          struct buffer *what)
{
    return lists_differ(left, right, SHORT_DIGEST_SIZE, ignored, what);
}

static void append_short_digest(struct buffer *out, const char *digest, uint64_t seed)
{
    uint64_t short_digest = htobe64(XXH3_64bits_withSeed(digest, DIGEST_SIZE, seed));
    buffer_append(out, &short_digest, SHORT_DIGEST_SIZE);
}

static void append_short_name(struct buffer *out, const char *name)
{
    size_t index = 0;
    while (index < COUNT_OF(common_names) && strcmp(common_names[index], name) != 0)
        index++;
    if (index < COUNT_OF(common_names))
        buffer_append_byte(out, (char)(index + 1));
    else
        buffer_append(out, name, strlen(name) + 1);
}

void header_digests_shorten(struct span header_digests, uint64_t seed, struct buffer *out)
{
    if (header_digests.length < DIGEST_SIZE)
        return;
    append_short_digest(out, header_digests.data, seed);
    size_t offset = DIGEST_SIZE;
    for (struct header_digest_entry entry;
         (entry = next_entry(header_digests, DIGEST_SIZE, &offset, "")).name;) {
        append_short_name(out, entry.name);
        append_short_digest(out, entry.digest, seed);
    }
}
