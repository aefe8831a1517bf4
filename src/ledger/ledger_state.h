/* `struct ledger`: the state of each of the ledger's modules. */
#pragma once

#include <sendonce/policy/rule.h>

#include "batch.h"
#include "clock.h"
#include "disk_space.h"
#include "isolation.h"
#include "lease.h"
#include "operation/body_transfer.h"
#include "operation/recipient_cache.h"
#include "queue/claim.h"
#include "queue/condition.h"
#include "rules/flood.h"
#include "submit/acknowledgement.h"
#include "submit/ignore_lists.h"
#include "writer.h"

struct ledger {
    struct ledger_options options;
    int lock;
    int body_directory;
    /* Random. It starts the names of this run's body files, which the orphan sweep skips. */
    char body_name_prefix[9];

    struct writer_state writer;
    struct lease_state lease;
    struct disk_state disk;
    struct condition_state conditions;
    struct transfer_pool transfers;

    /* Accessed only by the writer thread. */
    struct batch batch;
    struct clock_state clock;
    int64_t generation; /* Of the conditions, ignore lists and rules in memory. */
    struct isolation_state isolation;
    int64_t next_repair_ms; /* No corrupt page is repaired before this monotonic time. */
    struct claim_state claims;
    struct recipient_cache recipient_cache;
    struct ack_state acks;
    struct ignore_lists ignore_lists;
    struct rule_set rules;
    struct flood_state floods;
};
