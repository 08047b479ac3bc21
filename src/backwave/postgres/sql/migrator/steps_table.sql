CREATE TABLE backwave.migration_steps (
    version integer,
    name text,
    checksum text NOT NULL,
    done boolean NOT NULL DEFAULT false,
    next_id bigint NOT NULL DEFAULT 0,  -- Where a backfill goes on.
    builder text,  -- Which migrator last set out to build this step's index.
    PRIMARY KEY (version, name)
);
