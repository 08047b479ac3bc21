CREATE OR REPLACE FUNCTION backwave.observe(s backwave.stamp, p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF s.keep > 0 AND EXISTS (SELECT FROM backwave.observers) THEN
        PERFORM backwave.deliver(s, p_ids);
    END IF;
END $$;
