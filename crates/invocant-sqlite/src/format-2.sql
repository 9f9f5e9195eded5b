-- From format 1 to format 2. No message is rewritten. Tables that a running process of format 1
-- uses are renamed or dropped, so that it fails and does not misread.

CREATE TABLE new_sessions (
    -- Never used again, so that a reader can tell a session from a later one with the same id.
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    messages INTEGER NOT NULL DEFAULT 0,
    facts INTEGER NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'idle',
    -- How many entries have come since the session was last idle.
    unsettled INTEGER NOT NULL DEFAULT 0,
    -- The position of the last cut.
    last_cut INTEGER,
    rewinds INTEGER NOT NULL DEFAULT 0,
    -- Times are microseconds since 1970.
    created_us INTEGER,
    updated_us INTEGER NOT NULL,
    metadata TEXT
) STRICT;

INSERT INTO new_sessions (number, id, messages, updated_us)
SELECT number, id, length, updated_at * 1000000 FROM sessions;

DROP TABLE sessions;
ALTER TABLE new_sessions RENAME TO sessions;
CREATE INDEX sessions_by_time ON sessions (updated_us, id);
CREATE INDEX sessions_by_status ON sessions (status, id) WHERE status <> 'idle';

ALTER TABLE messages RENAME TO entries;
ALTER TABLE entries RENAME COLUMN message TO entry;
ALTER TABLE entries ADD COLUMN is_message INTEGER NOT NULL DEFAULT 1;
-- For a cut, how many of the messages before it a call still needs.
ALTER TABLE entries ADD COLUMN keeps INTEGER;
-- The session's rewinds when the entry was stored. With its position, that makes a message's id.
ALTER TABLE entries ADD COLUMN rewinds INTEGER NOT NULL DEFAULT 0;
ALTER TABLE entries ADD COLUMN stored_us INTEGER;

DROP TABLE holds;

CREATE TABLE tickets (
    session TEXT NOT NULL,
    place INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (session, place)
) STRICT, WITHOUT ROWID;

CREATE TABLE slots (
    slot INTEGER PRIMARY KEY,
    heartbeats INTEGER NOT NULL,
    lease_ms INTEGER NOT NULL
) STRICT;
