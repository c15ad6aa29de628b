-- Names and data are bytea: text refuses NUL, and would sort by a locale.

CREATE TABLE holdfast.format (version integer NOT NULL);
INSERT INTO holdfast.format VALUES (0);

-- A dump forgets dropped columns, so mark is this table's first column only in a restored copy.
CREATE TABLE holdfast.original (dropped boolean, mark boolean);
ALTER TABLE holdfast.original DROP dropped;

-- One number for each transaction. It must not be cached, or it would not rise across connections.
CREATE SEQUENCE holdfast.terms CACHE 1;

-- A delta changes no indexed column, and half of each page is kept free, so its update stays on the page.
CREATE TABLE holdfast.sessions (
    version  bigint NOT NULL,
    next     bigint NOT NULL,
    time     bigint NOT NULL,
    outputs  bigint NOT NULL,
    streamed bigint NOT NULL,
    updated  bigint NOT NULL,
    due      bigint NOT NULL,
    loose    bigint NOT NULL,
    oldest   bigint NOT NULL,
    log      uuid   NOT NULL,
    space    bytea  NOT NULL,
    id       bytea  NOT NULL,
    state    bytea,
    PRIMARY KEY (space, id)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.02);

-- Space and id are expressions here, so that a look-up by key is never planned on this index.
CREATE INDEX sessions_list   ON holdfast.sessions (sha256(space), updated, (id || ''));
CREATE INDEX sessions_due    ON holdfast.sessions (due)    WHERE due <> 0;
CREATE INDEX sessions_loose  ON holdfast.sessions (loose)  WHERE loose <> 0;
CREATE INDEX sessions_oldest ON holdfast.sessions (oldest) WHERE oldest <> 0;

CREATE TABLE holdfast.blocks (
    log   uuid   NOT NULL,
    last  bigint NOT NULL,
    first bigint NOT NULL,
    data  bytea,
    PRIMARY KEY (log, last)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Large blocks come compressed, or soon will be.
ALTER TABLE holdfast.blocks ALTER data SET STORAGE EXTERNAL;

CREATE TABLE holdfast.entries (
    log   uuid   NOT NULL,
    seq   bigint NOT NULL,
    name  bytea  NOT NULL,
    value bytea  NOT NULL,
    PRIMARY KEY (log, name)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
