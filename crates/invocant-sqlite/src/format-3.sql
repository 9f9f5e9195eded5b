-- From format 2 to format 3. No entry is rewritten here. Columns that a running process of format 2
-- uses are renamed, so that it fails and does not misread.

ALTER TABLE sessions RENAME COLUMN messages TO visible_messages;
-- Facts, and messages that were taken back.
ALTER TABLE sessions RENAME COLUMN facts TO other_entries;
-- It grows whenever stored entries are erased or hidden.
ALTER TABLE sessions RENAME COLUMN rewinds TO revision;
-- A new entry's serial is this plus its position. A new session starts at a random one, so that the
-- id of a message in a deleted session names nothing in the next one of that name.
ALTER TABLE sessions ADD COLUMN serial_base INTEGER NOT NULL DEFAULT 0;
-- The engine that owns the last call, until that ends.
ALTER TABLE sessions ADD COLUMN engine TEXT;
ALTER TABLE sessions ADD COLUMN was_dropped INTEGER NOT NULL DEFAULT 0;
-- Whether `keys` has all of the session's. If not, the first look-up fills it.
ALTER TABLE sessions ADD COLUMN is_indexed INTEGER NOT NULL DEFAULT 0;
-- What its calls have used, as the JSON of `Metrics`.
ALTER TABLE sessions ADD COLUMN used TEXT;
-- When something was last uploaded or posted to the session.
ALTER TABLE sessions ADD COLUMN touched_us INTEGER NOT NULL DEFAULT 0;

UPDATE sessions SET serial_base = revision << 32 WHERE revision > 0;

-- The patterns cannot match inside a text, where JSON escapes the quotes.
UPDATE sessions SET engine = 'an engine' WHERE status <> 'idle' AND (
    SELECT entry FROM entries
    WHERE session = number
        AND (entry GLOB '{"fact":"began"*' OR entry GLOB '{"fact":"resumed"*')
    ORDER BY position DESC LIMIT 1
) GLOB '*,"turn":{"key":*';

-- Serials grow along a session, and a message's is its id. An entry of an older format has none,
-- and `old_rewinds << 32 | position` stands for it.
ALTER TABLE entries RENAME COLUMN rewinds TO old_rewinds;
ALTER TABLE entries ADD COLUMN serial INTEGER;
-- Whether the entry was taken back, or takes others back.
ALTER TABLE entries ADD COLUMN is_hidden INTEGER NOT NULL DEFAULT 0;

CREATE TABLE keys (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    hash INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (session, hash, position)
) STRICT, WITHOUT ROWID;

-- Whether the session was rewound or forked to under this holder, which may then not append.
ALTER TABLE tickets ADD COLUMN is_revoked INTEGER NOT NULL DEFAULT 0;
-- Whether the session has had items since this ticket came, so that a poll passes over all others.
ALTER TABLE tickets ADD COLUMN is_alerted INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tickets_alerted ON tickets (slot) WHERE is_alerted;

-- The tickets that a delete took away, until their calls leave.
CREATE TABLE deleted_tickets (
    slot INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (slot, number)
) STRICT, WITHOUT ROWID;

-- Children's entries have the positions that `entries` lacks. They are kept apart so that no other
-- read has to pass over them.
CREATE TABLE child_entries (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    position INTEGER NOT NULL,
    -- Counts the session's rows here from 1, so that a read knows how many it has skipped.
    ordinal INTEGER NOT NULL,
    is_hidden INTEGER NOT NULL,
    format INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (session, position)
) STRICT;

CREATE TABLE files (
    number INTEGER PRIMARY KEY,
    media_type TEXT NOT NULL,
    bytes BLOB NOT NULL
) STRICT;

-- Each entry that names a file has a row. An upload that none has named yet has the position -1.
CREATE TABLE file_names (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    file INTEGER NOT NULL REFERENCES files,
    PRIMARY KEY (session, id, position)
) STRICT, WITHOUT ROWID;

CREATE INDEX file_names_by_file ON file_names (file);

CREATE TRIGGER erase_file AFTER DELETE ON file_names BEGIN
    DELETE FROM files
    WHERE number = old.file AND NOT EXISTS (SELECT 1 FROM file_names WHERE file = old.file);
END;

-- While entries of older formats may have the bytes of files: the last one that has been looked at.
CREATE TABLE file_move (
    session INTEGER NOT NULL,
    position INTEGER NOT NULL
) STRICT;

INSERT INTO file_move SELECT -1, -1 WHERE EXISTS (SELECT 1 FROM entries);

-- The items that wait in inboxes.
CREATE TABLE items (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    wakes INTEGER NOT NULL,
    item TEXT NOT NULL
) STRICT;

CREATE INDEX items_by_session ON items (session);
CREATE INDEX items_that_wake ON items (session) WHERE wakes;

CREATE TABLE item_keys (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    key TEXT NOT NULL,
    PRIMARY KEY (session, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE accounts (
    key TEXT PRIMARY KEY,
    -- What its settled requests used and its reservations may use, as the JSON of `Metrics`.
    charge TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE reservations (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    id INTEGER NOT NULL,
    expires_us INTEGER NOT NULL,
    -- Its part of the account's charge.
    most TEXT NOT NULL,
    PRIMARY KEY (account, id)
) STRICT, WITHOUT ROWID;

CREATE INDEX reservations_by_expiry ON reservations (account, expires_us);

-- What a call has streamed for its watchers.
CREATE TABLE pieces (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    piece TEXT NOT NULL
) STRICT;

CREATE INDEX pieces_by_session ON pieces (session);

-- A row counts for as long as its slot's lock file is locked.
CREATE TABLE watchers (
    session TEXT NOT NULL,
    slot INTEGER NOT NULL,
    PRIMARY KEY (session, slot)
) STRICT, WITHOUT ROWID;
