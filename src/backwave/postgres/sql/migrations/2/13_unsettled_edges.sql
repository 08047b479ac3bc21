-- The transaction that left the row. Unlike an id, it tells when no earlier row can still commit.
ALTER TABLE backwave.unsettled_edges
    ADD COLUMN xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint;
