-- From format 2 to format 3. No entry is rewritten here, and the tables keep their owners and grants.
-- Columns that a running process of format 2 uses are renamed, so that it fails and does not misread.

LOCK TABLE SCHEMA.invocant_sessions, SCHEMA.invocant_entries;

ALTER TABLE SCHEMA.invocant_sessions RENAME COLUMN messages TO visible_messages;
-- Facts, and messages that were taken back.
ALTER TABLE SCHEMA.invocant_sessions RENAME COLUMN facts TO other_entries;
-- It grows whenever stored entries are erased or hidden.
ALTER TABLE SCHEMA.invocant_sessions RENAME COLUMN rewinds TO revision;
ALTER TABLE SCHEMA.invocant_sessions
    -- A new entry's serial is this plus its position.
    ADD COLUMN serial_base bigint NOT NULL DEFAULT 0,
    -- The engine that owns the last call, until that ends.
    ADD COLUMN engine bytea,
    ADD COLUMN was_dropped boolean NOT NULL DEFAULT false,
    -- Whether invocant_keys has all of the session's. If not, the first look-up fills it.
    ADD COLUMN is_indexed boolean NOT NULL DEFAULT false,
    -- Whether the session was rewound or forked to under its holder, which may then not append.
    ADD COLUMN is_revoked boolean NOT NULL DEFAULT false,
    -- The places of its rows in invocant_items, in order.
    ADD COLUMN items bigint[] NOT NULL DEFAULT '{}',
    -- The last place that an item or a piece got.
    ADD COLUMN last_place bigint NOT NULL DEFAULT 0,
    -- The place of its last piece, or 0 if it has none.
    ADD COLUMN last_piece bigint NOT NULL DEFAULT 0,
    -- What its calls have used, in the order of an account's charge. It is empty before the first.
    ADD COLUMN used bigint[] NOT NULL DEFAULT '{}',
    -- When something was last uploaded or posted to it.
    ADD COLUMN touched_at timestamptz,
    -- How many of its old entries have had their files moved out.
    ADD COLUMN files_moved bigint NOT NULL DEFAULT 0,
    -- Its holder, if there have been items under that hold, so that a poll passes over all others.
    ADD COLUMN alerted bigint;

CREATE INDEX invocant_sessions_alerted ON SCHEMA.invocant_sessions (alerted)
    WHERE alerted IS NOT NULL;

-- A new session starts at a random serial, so that the id of a message in a deleted session names
-- nothing in the next one of that name. It is above those of older formats, and far enough below
-- 2^53 for JavaScript to read every id exactly.
ALTER TABLE SCHEMA.invocant_sessions
    ALTER COLUMN serial_base SET DEFAULT (2 ^ 50 + random() * 2 ^ 51)::bigint,
    ALTER COLUMN is_indexed SET DEFAULT true;

-- Serials grow along a session, and a message's is its id. An entry of an older format has none,
-- and `old_rewinds << 32 | position` stands for it.
ALTER TABLE SCHEMA.invocant_entries RENAME COLUMN rewinds TO old_rewinds;
ALTER TABLE SCHEMA.invocant_entries
    ADD COLUMN serial bigint,
    -- Whether the entry was taken back, or takes others back.
    ADD COLUMN is_hidden boolean NOT NULL DEFAULT false;

CREATE TABLE SCHEMA.invocant_keys (
    session bigint NOT NULL REFERENCES SCHEMA.invocant_sessions ON DELETE CASCADE,
    hash bigint NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (session, hash, position)
);

-- Children's entries have the positions that invocant_entries lacks. They are kept apart so that no
-- other read has to pass over them, and no index of the old entries has to be built.
CREATE TABLE SCHEMA.invocant_child_entries (
    session bigint NOT NULL REFERENCES SCHEMA.invocant_sessions ON DELETE CASCADE,
    position bigint NOT NULL,
    -- Counts the session's rows here from 1, so that a read knows how many it has skipped.
    ordinal bigint NOT NULL,
    is_hidden boolean NOT NULL,
    format integer NOT NULL,
    entry text NOT NULL,
    PRIMARY KEY (session, position)
);

CREATE TABLE SCHEMA.invocant_files (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id bytea NOT NULL,
    media_type bytea NOT NULL,
    bytes bytea NOT NULL
);

-- Most files are compressed already.
ALTER TABLE SCHEMA.invocant_files ALTER COLUMN bytes SET STORAGE EXTERNAL;

-- Each entry that names a file has a row. An upload that none has named yet has the position -1.
CREATE TABLE SCHEMA.invocant_file_names (
    session bigint NOT NULL REFERENCES SCHEMA.invocant_sessions ON DELETE CASCADE,
    id bytea NOT NULL,
    position bigint NOT NULL,
    file bigint NOT NULL REFERENCES SCHEMA.invocant_files,
    PRIMARY KEY (session, id, position)
);

CREATE INDEX invocant_file_names_by_file ON SCHEMA.invocant_file_names (file);

-- A file goes with its last name. The first statement makes those who erase its names take turns, so
-- that the last of them sees that none is left.
CREATE OR REPLACE FUNCTION SCHEMA.invocant_erase_file() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE %1$I.invocant_files SET id = id WHERE number = (
        SELECT number FROM %1$I.invocant_files WHERE number = $1 FOR UPDATE)', TG_TABLE_SCHEMA)
    USING OLD.file;
    EXECUTE format('DELETE FROM %1$I.invocant_files WHERE number = $1 AND NOT EXISTS (
        SELECT FROM %1$I.invocant_file_names WHERE file = $1)', TG_TABLE_SCHEMA)
    USING OLD.file;
    RETURN NULL;
END $$;

CREATE TRIGGER invocant_erase_file AFTER DELETE OR UPDATE ON SCHEMA.invocant_file_names
FOR EACH ROW EXECUTE FUNCTION SCHEMA.invocant_erase_file();

-- While entries of older formats may have the bytes of files: the last one that has been looked at.
CREATE TABLE SCHEMA.invocant_file_move (
    session bigint PRIMARY KEY,
    position bigint NOT NULL
);

INSERT INTO SCHEMA.invocant_file_move
SELECT -1, -1 WHERE EXISTS (SELECT FROM SCHEMA.invocant_entries);

-- The items that wait in inboxes.
CREATE TABLE SCHEMA.invocant_items (
    session bigint NOT NULL REFERENCES SCHEMA.invocant_sessions ON DELETE CASCADE,
    place bigint NOT NULL,
    wakes boolean NOT NULL,
    item bytea NOT NULL,
    PRIMARY KEY (session, place)
);

CREATE INDEX invocant_items_that_wake ON SCHEMA.invocant_items (session) WHERE wakes;

CREATE TABLE SCHEMA.invocant_item_keys (
    session bigint NOT NULL REFERENCES SCHEMA.invocant_sessions ON DELETE CASCADE,
    key bytea NOT NULL,
    PRIMARY KEY (session, key)
);

-- What a call has streamed for its watchers.
CREATE TABLE SCHEMA.invocant_pieces (
    session bigint NOT NULL REFERENCES SCHEMA.invocant_sessions ON DELETE CASCADE,
    place bigint NOT NULL,
    piece bytea NOT NULL,
    PRIMARY KEY (session, place)
);

CREATE TABLE SCHEMA.invocant_watchers (
    session bytea NOT NULL,
    store bigint NOT NULL,
    watches_until timestamptz NOT NULL,
    PRIMARY KEY (session, store)
);

CREATE TABLE SCHEMA.invocant_accounts (
    key bytea PRIMARY KEY,
    -- What its settled requests used and its reservations may use: requests, input tokens, output
    -- tokens and cost; the tokens that were cached, written to the cache, reasoning and estimated; and
    -- unpriced requests, tool calls, and completed and failed tasks.
    charge bigint[] NOT NULL DEFAULT '{0,0,0,0,0,0,0,0,0,0,0,0}'
);

CREATE TABLE SCHEMA.invocant_reservations (
    account bytea NOT NULL REFERENCES SCHEMA.invocant_accounts ON DELETE CASCADE,
    id bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    -- Its part of the account's charge.
    most bigint[] NOT NULL,
    PRIMARY KEY (account, id)
);

CREATE INDEX invocant_reservations_by_expiry ON SCHEMA.invocant_reservations (account, expires_at);

-- The holds whose sessions were deleted, until their calls let go.
CREATE TABLE SCHEMA.invocant_deleted_holds (
    holder bigint NOT NULL,
    hold bigint NOT NULL,
    deleted_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (holder, hold)
);

-- Whoever could use the sessions can use the new tables, whichever role runs this. The setting tells
-- the block which table that is, since a schema's name is not safe to put between its quotes.
SELECT set_config('invocant.sessions', pg_typeof(NULL::SCHEMA.invocant_sessions)::text, true);
DO $$
DECLARE
    sessions pg_class;
    suffix text;
    created regclass;
    granted record;
BEGIN
    SELECT * INTO sessions FROM pg_class
    WHERE oid = current_setting('invocant.sessions')::regclass;
    FOREACH suffix IN ARRAY ARRAY[
        'files', 'file_names', 'file_move',
        'keys', 'child_entries', 'items', 'item_keys', 'pieces', 'watchers', 'deleted_holds',
        'accounts', 'reservations'
    ] LOOP
        created := format('%s.invocant_%s', sessions.relnamespace::regnamespace, suffix);
        FOR granted IN
            SELECT grantee, privilege_type
            FROM aclexplode(coalesce(sessions.relacl, acldefault('r', sessions.relowner)))
        LOOP
            EXECUTE format('GRANT %s ON %s TO %s', granted.privilege_type, created,
                CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
        END LOOP;
        EXECUTE format('ALTER TABLE %s OWNER TO %s', created, sessions.relowner::regrole);
    END LOOP;
    EXECUTE format('ALTER FUNCTION %s.invocant_erase_file() OWNER TO %s',
        sessions.relnamespace::regnamespace, sessions.relowner::regrole);
END $$;

UPDATE SCHEMA.invocant_sessions SET serial_base = revision << 32 WHERE revision > 0;

-- The patterns cannot match inside a text, where JSON escapes the quotes.
UPDATE SCHEMA.invocant_sessions SET engine = 'an engine' WHERE status <> 'idle' AND (
    SELECT entry FROM SCHEMA.invocant_entries
    WHERE session = number AND NOT is_message
        AND (entry LIKE '{"fact":"began"%' OR entry LIKE '{"fact":"resumed"%')
    ORDER BY position DESC LIMIT 1
) LIKE '%,"turn":{"key":%';

UPDATE SCHEMA.invocant_schema SET invocant_version = 3;
