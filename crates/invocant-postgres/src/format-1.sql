CREATE TABLE SCHEMA.invocant_schema (
    invocant_version integer NOT NULL
);

CREATE TABLE SCHEMA.invocant_sessions (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id bytea NOT NULL UNIQUE,
    length bigint NOT NULL DEFAULT 0,
    updated_at timestamptz NOT NULL DEFAULT now(),
    holder bigint,
    hold bigint,
    held_until timestamptz
) WITH (fillfactor = 70);

CREATE TABLE SCHEMA.invocant_messages (
    session bigint NOT NULL REFERENCES SCHEMA.invocant_sessions ON DELETE CASCADE,
    position bigint NOT NULL,
    format integer NOT NULL,
    message text NOT NULL,
    PRIMARY KEY (session, position)
);

CREATE TABLE SCHEMA.invocant_memories (
    scope bytea NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    text bytea NOT NULL,
    search tsvector NOT NULL,
    PRIMARY KEY (scope, id)
);

INSERT INTO SCHEMA.invocant_schema VALUES (1);
