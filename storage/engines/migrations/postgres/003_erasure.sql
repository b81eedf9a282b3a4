-- Nothing read these copies. A repair now keeps a copy of the whole file.
DROP TABLE damaged_records;

-- What was forgotten or pruned in the whole store. A new realm starts with both.
CREATE TABLE store_tombstones (id BIGINT PRIMARY KEY);
CREATE TABLE store_horizon (horizon BIGINT PRIMARY KEY);

-- storage/updating/old_ids.py rewrites the ids that version 0.1.0 stored as they came, and then deletes this row.
INSERT INTO store_tallies (kind, name, count, last) SELECT 'pending', 'old_ids', 0, 0 FROM realm_names LIMIT 1;

-- These ledger tables have new names, so replacing the ledger would leave the old ones behind.
DROP TABLE IF EXISTS census;
DROP TABLE IF EXISTS presence;
DROP TABLE IF EXISTS stretches;
DROP TABLE IF EXISTS breakdowns;
DROP TABLE IF EXISTS tool_bins;
DROP TABLE IF EXISTS dimension_bins;

-- The kinds of names, as in --keep, with which a transcript was read.
ALTER TABLE files ADD COLUMN kept TEXT NOT NULL DEFAULT '';

-- The hash of a dirty batch's session, or 0, and the time by which the batch is folded even if nobody asks.
ALTER TABLE marks ADD COLUMN scope BIGINT NOT NULL DEFAULT 0;
ALTER TABLE marks ADD COLUMN due BIGINT NOT NULL DEFAULT 0;
