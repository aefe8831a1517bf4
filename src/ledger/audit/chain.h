/* The audit log's hash chain, shared by the writer and the verifier. */
#pragma once

#include <sendonce/base/buffer.h>
#include <sendonce/base/digest.h>

static constexpr int SALT_SIZE = 16;

/* The part of an event that can never be erased. */
struct chain_link {
    int64_t seq;
    int64_t time;
    struct span event;
    struct span id; /* Empty if the event has no operation. */
    struct span actor;
    struct digest detail; /* From chain_hash_detail(). */
};

struct digest chain_hash_detail(struct span salt, struct span detail);
/* Appends the bytes that chain_extend() hashes after the chain and `link->seq`. */
void chain_encode_link(struct buffer *out, const struct chain_link *link);
/* The chain starts from 32 zero bytes. */
struct digest chain_extend(const struct digest *chain, const struct chain_link *link);
