CREATE OR REPLACE FUNCTION backwave.hint(s backwave.stamp, p_queues text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF s.hints AND cardinality(p_queues) > 0 THEN
        PERFORM backwave.hint_queue(s.now, queue) FROM (SELECT DISTINCT unnest(p_queues)) due (queue);
    END IF;
END $$;
