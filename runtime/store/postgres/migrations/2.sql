-- A version of format 1 checks the format only when it starts. But each of its commits
-- draws from this sequence by its old name, so from here on they all fail.
ALTER SEQUENCE holdfast.terms RENAME TO term_counter;
