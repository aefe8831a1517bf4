-- Concurrent batches on PostgreSQL. The advisory locks, in the order in which a batch takes them:
--
--   (1936027236, 1869505381)  The ledger lock, shared. An exclusive batch takes no other.
--   A 64-bit digest           Makes the lookup and the insert of that digest atomic.
--   (1936027237, 1)           Guards the two sequences, only within reserve_operations().
--   (1936027238, ticket)      Held until the batch ends. The next ticket's batch waits for it.
--   (1936027237, 2)           The write lock.

CREATE SEQUENCE last_ticket MAXVALUE 2147483647 CYCLE;
CREATE SEQUENCE last_reserved_operation;

-- Locks `digests`, and reserves `operation_count` numbers after those of the running batches.
CREATE FUNCTION reserve_operations(digests bigint[], operation_count bigint,
                                   OUT ticket integer, OUT first_number bigint)
LANGUAGE plpgsql AS $$
DECLARE
    reserved bigint := 0;
BEGIN
    PERFORM pg_advisory_xact_lock(digest) FROM unnest(digests) AS digest;
    PERFORM pg_advisory_lock(1936027237, 1);
    ticket := nextval('last_ticket');
    PERFORM pg_advisory_xact_lock(1936027238, ticket);
    -- If the previous batch has ended, the numbers that it did not use are free.
    IF NOT pg_try_advisory_xact_lock_shared(1936027238, ticket - 1) THEN
        SELECT last_value INTO reserved FROM last_reserved_operation;
    END IF;
    SELECT greatest(operation, reserved) + 1 INTO first_number FROM head
    ORDER BY clock DESC LIMIT 1;
    PERFORM setval('last_reserved_operation', first_number + operation_count - 1);
    PERFORM pg_advisory_unlock(1936027237, 1);
END $$;

-- Both arguments are NULL if no numbers were reserved. Tickets only make the check likely to pass:
-- it alone guarantees that operations are committed in the order of their numbers.
CREATE FUNCTION take_write_lock(ticket bigint, first_number bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1936027238, CAST(ticket - 1 AS integer));
    PERFORM pg_advisory_xact_lock(1936027237, 2);
    IF (SELECT operation FROM head ORDER BY clock DESC LIMIT 1) >= first_number THEN
        RAISE serialization_failure USING MESSAGE = 'a later operation number was committed first';
    END IF;
END $$;

-- Appends a concurrent batch's events to the audit log and updates `head`. Returns the previous
-- `seq`. `links` has the bytes that chain_extend() hashes after the chain and the `seq`.
CREATE FUNCTION finish_batch(last_operation bigint, batch_wall bigint, batch_clock bigint,
                             batch_boot bigint, batch_uptime bigint, links bytea[], names text[],
                             operations bigint[], ids text[], actors text[], details text[],
                             salts bytea[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    old_head record;
    last_seq bigint;
    last_chain bytea;
    chains bytea[];
    link bytea;
BEGIN
    SELECT ctid, seq, chain, wall, clock, boot, uptime INTO old_head FROM head
    ORDER BY clock DESC LIMIT 1;
    last_seq := old_head.seq;
    last_chain := old_head.chain;
    IF links IS NOT NULL THEN
        FOREACH link IN ARRAY links LOOP
            last_seq := last_seq + 1;
            last_chain := sha256(last_chain || int8send(last_seq) || link);
            chains := array_append(chains, last_chain);
        END LOOP;
        INSERT INTO events (seq, time, event, operation, id, actor, detail, salt, chain)
        SELECT generate_series(old_head.seq + 1, last_seq), batch_wall, unnest(names),
               unnest(operations), unnest(ids), unnest(actors), unnest(details), unnest(salts),
               unnest(chains);
    END IF;
    IF batch_clock < old_head.clock THEN
        SELECT old_head.wall, old_head.clock, old_head.boot, old_head.uptime
        INTO batch_wall, batch_clock, batch_boot, batch_uptime;
    END IF;
    UPDATE head SET operation = greatest(operation, last_operation), seq = last_seq,
                    chain = last_chain, wall = batch_wall, clock = batch_clock, boot = batch_boot,
                    uptime = batch_uptime
    WHERE ctid = old_head.ctid;
    RETURN old_head.seq;
END $$;

-- See newest_version.h.
CREATE INDEX head_by_clock ON head (clock);
ALTER TABLE relays DROP CONSTRAINT relays_pkey;
CREATE INDEX relays_by_number ON relays (number, lease);
ALTER TABLE writers DROP CONSTRAINT writers_pkey, ADD revision bigint NOT NULL DEFAULT 0;
CREATE INDEX writers_by_key ON writers (writer, revision);
ALTER TABLE counts DROP CONSTRAINT counts_pkey, ADD revision bigint NOT NULL DEFAULT 0;
CREATE INDEX counts_by_key ON counts (status, reason, client, revision);
ALTER TABLE activity DROP CONSTRAINT activity_pkey, ADD revision bigint NOT NULL DEFAULT 0;
CREATE INDEX activity_by_key ON activity (minute, client, revision);
