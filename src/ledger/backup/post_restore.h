/* The first start after a restore. */
#pragma once

#include "../batch.h"

struct restore_position {
    int64_t operation; /* The last one that was checked. */
    int64_t body_count;
};

/* Holds a bounded number of a restored backup's unfinished operations after `*position`. */
void restore_step(struct batch *batch, struct restore_position *position);
