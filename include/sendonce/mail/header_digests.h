/* What the content hash is computed from, before `ignore_headers` is applied. The ledger keeps its
 * short form, so that two messages can be compared under any ignore list, without their bodies.
 *
 * Its bytes are the digest of the body, then for each kept top-level header name, in byte order:
 * the lower-case name, a NUL, and the digest of that name's values. The body's digest covers the
 * headers that describe the body (Content-Type and the like) and all irregular header lines, so
 * those cannot be ignored.
 *
 * An ignore list is lower-case names, sorted and joined by single spaces. */
#pragma once

#include <sendonce/base/buffer.h>
#include <sendonce/base/digest.h>

void header_digests_begin(struct buffer *header_digests, const struct digest *body);
void header_digests_add(struct buffer *header_digests, struct span name,
                        const struct digest *values);

/* `name` is in lower case, and not empty. */
bool ignore_list_contains(const char *list, const char *name);
/* The content hash under an ignore list. */
struct digest header_digests_compute_hash(struct span header_digests, const char *ignored);

/* True if the two differ in something that `ignored` does not name. If `what` is given, it gets a
 * short list such as "subject, body". */
bool header_digests_differ(struct span left, struct span right, const char *ignored,
                           struct buffer *what);

/* The short form has the same order, but digests of this size, and one byte for a common name. */
static constexpr size_t SHORT_DIGEST_SIZE = 8;

/* Appends the short form to `out`. A secret `seed` prevents a sender from choosing a collision. */
void header_digests_shorten(struct span header_digests, uint64_t seed, struct buffer *out);
/* Like header_digests_differ(), for two short forms with the same seed. */
bool short_digests_differ(struct span left, struct span right, const char *ignored,
                          struct buffer *what);
