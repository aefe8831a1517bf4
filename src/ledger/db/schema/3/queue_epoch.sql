-- While a snapshot is open, PostgreSQL keeps the index entries of claimed mail, and every claim
-- would visit them. All rows of `queue` have the current epoch, so a new epoch leaves them behind.
CREATE TABLE queue_epoch (epoch bigint NOT NULL);
INSERT INTO queue_epoch VALUES (0);

CREATE FUNCTION get_queue_epoch() RETURNS bigint LANGUAGE sql STABLE
AS 'SELECT epoch FROM queue_epoch';

ALTER TABLE queue ADD epoch bigint NOT NULL DEFAULT get_queue_epoch();
CREATE INDEX queue_by_epoch ON queue (epoch, upstream, client, resend, lane, due)
    WHERE 0 + relay = 0;

-- Does nothing unless an old snapshot is open and the queue is short enough to rewrite.
CREATE FUNCTION advance_queue_epoch() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_stat_activity WHERE age(backend_xmin) > 20)
       OR (SELECT reltuples FROM pg_class WHERE oid = 'queue'::regclass) > 5000 THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(1936027236, 1869505381);
    UPDATE queue_epoch SET epoch = epoch + 1;
    UPDATE queue SET epoch = (SELECT epoch FROM queue_epoch);
END $$;
