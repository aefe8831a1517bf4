-- Large bodies whose parts are in `body_parts`, but whose submission is not yet committed.
CREATE TABLE body_uploads (
    file    TEXT PRIMARY KEY,
    started timestamptz NOT NULL DEFAULT now()
);

-- Prevents the removal of an upload that an operation now refers to.
CREATE FUNCTION keep_upload(name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM body_uploads WHERE file = name;
    IF NOT FOUND THEN
        RAISE 'the uploaded body % expired before its submission was committed', name;
    END IF;
END $$;
