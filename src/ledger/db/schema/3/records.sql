-- 3 in new rows. In those, both lists of header digests have the short form, and `template_hash`
-- is NULL if it equals `hash`.
ALTER TABLE operations ADD COLUMN format INTEGER;
