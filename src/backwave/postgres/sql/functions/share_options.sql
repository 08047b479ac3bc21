CREATE OR REPLACE FUNCTION backwave.share_options(s backwave.stamp, p_bounds jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    o backwave.store_options := jsonb_populate_record(
        NULL::backwave.store_options, p_bounds || to_jsonb(s) || '{"only_row": true}'
    );
BEGIN
    IF o <> backwave.shared_options() THEN
        INSERT INTO backwave.store_options SELECT o.* ON CONFLICT (only_row) DO UPDATE SET
            keep = o.keep, hints = o.hints, max_payload_bytes = o.max_payload_bytes,
            max_wire_name_length = o.max_wire_name_length, max_parents = o.max_parents,
            max_signals_per_job = o.max_signals_per_job;
    END IF;
END $$;
