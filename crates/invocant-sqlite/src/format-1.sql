CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    length INTEGER NOT NULL,
    updated_at INTEGER NOT NULL
) STRICT;

CREATE TABLE messages (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    position INTEGER NOT NULL,
    format INTEGER NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (session, position)
) STRICT;

CREATE TABLE holds (
    session TEXT PRIMARY KEY,
    holder INTEGER NOT NULL,
    renewed_ms INTEGER NOT NULL,
    lease_ms INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE scopes (
    number INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE
) STRICT;

CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    scope INTEGER NOT NULL REFERENCES scopes,
    text TEXT NOT NULL
) STRICT;

CREATE INDEX memories_by_scope ON memories (scope);

CREATE VIRTUAL TABLE search USING fts5 (terms, tokenize = 'porter ascii');

INSERT INTO search (search, rank) VALUES ('secure-delete', 1);
