-- A version of format 1 checks the format only when it starts. But each of its commits
-- draws from this sequence by its old name, so from here on they all fail.
ALTER SEQUENCE holdfast.terms RENAME TO term_counter;

-- The index of the list's filters. Its indexes are on expressions, so that each query can be planned on one only.
CREATE TABLE holdfast.labels (
    updated bigint NOT NULL,
    label   bytea  NOT NULL,
    space   bytea  NOT NULL,
    id      bytea  NOT NULL,
    PRIMARY KEY (space, id, label)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX labels_in_space ON holdfast.labels (sha256(label || space), updated, (id || ''));
CREATE INDEX labels_in_all   ON holdfast.labels ((label || ''), updated, (space || ''), (id || ''));

-- It is set once the sessions of format 1 have their labels.
ALTER TABLE holdfast.format ADD labelled boolean NOT NULL DEFAULT false;

-- The sessions whose rows changed in the last minute or so. After a crash, watchers list again.
CREATE UNLOGGED TABLE holdfast.changes (
    xid   xid8        NOT NULL DEFAULT pg_current_xact_id(),
    made  timestamptz NOT NULL DEFAULT now(),
    space bytea       NOT NULL,
    id    bytea       NOT NULL
);
CREATE INDEX changes_xid ON holdfast.changes (xid);

-- The webhooks that wait. A line is a hash of their session's key.
CREATE TABLE holdfast.webhooks (
    number   bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
    time     bigint NOT NULL,
    due      bigint NOT NULL,
    failures bigint NOT NULL DEFAULT 0,
    id       bytea  PRIMARY KEY,
    line     bytea  NOT NULL,
    body     bytea  NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX webhooks_line ON holdfast.webhooks (line, number);
CREATE INDEX webhooks_due  ON holdfast.webhooks (due);
