/* The attempt that evidence names, loaded and indexed once for all of its items. */
#pragma once

#include <jansson.h>

#include <sendonce/base/array.h>

#include "../queue/outcome.h"

struct position_list {
    size_t *items;
    size_t count;
    size_t capacity;
};

struct evidence_target_entry {
    bool has_evidence;
    size_t next_spelling; /* The position of the next recipient with the same address, or 0. */
};

struct evidence_target {
    struct operation *operation; /* nullptr if there is none. */
    int attempt;
    int next_attempt;               /* 0 without an operation. */
    struct unknown_attempt unknown; /* Empty if its outcome was never unknown. */
    bool in_flight;
    bool is_unsaved;                       /* A recipient's state has changed. */
    struct evidence_target_entry *entries; /* One for each recipient. */

    /* Private. */
    struct position_list positions; /* Those of `unknown`, or else all. */
    json_t *position_by_address;
    json_t *upstreams; /* The set of names in the operation's attempts. */
};

struct evidence_target evidence_target_load(struct batch *batch, const char *attempt_id);

/* Saves the operation if `is_unsaved`, and frees the target's contents. */
void evidence_target_close(struct batch *batch, struct evidence_target *target);

/* Returns the attempt's recipients that have `address`, or all if it is nullptr. A completed
 * attempt has every recipient of the operation. The caller destroys the result. */
struct position_list evidence_target_find_positions(struct evidence_target *target,
                                                    const char *address);

bool evidence_target_was_routed_to(struct batch *batch, struct evidence_target *target,
                                   const char *upstream);
