-- On SQLite, the driver defines these, and `events.detail` may be compressed. Here it stays text.
CREATE FUNCTION compress(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT $1';
CREATE FUNCTION decompress(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT $1';
