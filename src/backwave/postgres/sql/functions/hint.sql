CREATE OR REPLACE FUNCTION backwave.hint(s backwave.stamp, p_queues text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF s.hints AND cardinality(p_queues) > 0 THEN
        PERFORM pg_notify('backwave_hints', queue) FROM unnest(p_queues) queue;
    END IF;
END $$;
