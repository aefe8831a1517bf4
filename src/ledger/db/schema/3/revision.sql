-- Random, and replaced whenever the recipients of a long list change; otherwise NULL. It tells a
-- relay whether its copy of the recipients is current.
ALTER TABLE operations ADD COLUMN revision INTEGER;
