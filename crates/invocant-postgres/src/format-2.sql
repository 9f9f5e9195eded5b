-- From format 1 to format 2. No row is rewritten, and the tables keep their owners and grants. What
-- a running process of format 1 uses is renamed, so that it fails and does not misread.

LOCK TABLE SCHEMA.invocant_sessions, SCHEMA.invocant_messages;

DELETE FROM SCHEMA.invocant_sessions WHERE length = 0;

ALTER TABLE SCHEMA.invocant_sessions RENAME COLUMN length TO messages;
ALTER TABLE SCHEMA.invocant_sessions RENAME COLUMN held_until TO lease_until;
ALTER TABLE SCHEMA.invocant_sessions
    -- A row with no time is only a hold on a session that is not there.
    ALTER COLUMN updated_at DROP NOT NULL,
    ALTER COLUMN updated_at DROP DEFAULT,
    ADD COLUMN facts bigint NOT NULL DEFAULT 0,
    ADD COLUMN status text NOT NULL DEFAULT 'idle',
    -- How many entries have come since the session was last idle.
    ADD COLUMN unsettled bigint NOT NULL DEFAULT 0,
    -- The position of the last cut.
    ADD COLUMN last_cut bigint,
    ADD COLUMN rewinds bigint NOT NULL DEFAULT 0,
    ADD COLUMN created_at timestamptz,
    ADD COLUMN metadata text;

CREATE INDEX invocant_sessions_by_time ON SCHEMA.invocant_sessions (updated_at);
CREATE INDEX invocant_sessions_by_status ON SCHEMA.invocant_sessions (status, id)
    WHERE status <> 'idle';

ALTER TABLE SCHEMA.invocant_messages RENAME TO invocant_entries;
ALTER TABLE SCHEMA.invocant_entries RENAME COLUMN message TO entry;
ALTER TABLE SCHEMA.invocant_entries
    ADD COLUMN is_message boolean NOT NULL DEFAULT true,
    -- For a cut, how many of the messages before it a call still needs.
    ADD COLUMN keeps bigint,
    -- The session's rewinds when the entry was stored. With its position, that makes a message's id.
    ADD COLUMN rewinds bigint NOT NULL DEFAULT 0,
    ADD COLUMN stored_at timestamptz;

CREATE TABLE SCHEMA.invocant_waiters (
    holder bigint NOT NULL,
    hold bigint NOT NULL,
    session bytea NOT NULL,
    place bigint GENERATED ALWAYS AS IDENTITY,
    waits_until timestamptz NOT NULL,
    PRIMARY KEY (holder, hold)
);

CREATE INDEX invocant_waiters_by_session ON SCHEMA.invocant_waiters (session, place);

-- Whoever could use the sessions can use the new table, whichever role runs this. The setting tells
-- the block which table that is, since a schema's name is not safe to put between its quotes.
SELECT set_config('invocant.sessions', pg_typeof(NULL::SCHEMA.invocant_sessions)::text, true);
DO $$
DECLARE
    sessions pg_class;
    waiters regclass;
    granted record;
BEGIN
    SELECT * INTO sessions FROM pg_class
    WHERE oid = current_setting('invocant.sessions')::regclass;
    waiters := format('%s.invocant_waiters', sessions.relnamespace::regnamespace);
    FOR granted IN
        SELECT grantee, privilege_type
        FROM aclexplode(coalesce(sessions.relacl, acldefault('r', sessions.relowner)))
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', granted.privilege_type, waiters,
            CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
    END LOOP;
    EXECUTE format('ALTER TABLE %s OWNER TO %s', waiters, sessions.relowner::regrole);
END $$;

UPDATE SCHEMA.invocant_schema SET invocant_version = 2;
