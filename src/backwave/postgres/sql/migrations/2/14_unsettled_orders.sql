ALTER TABLE backwave.unsettled_orders
    ADD COLUMN xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint;
