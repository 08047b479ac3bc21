-- Only the workers of version 1 call this. They give the retention of one state at a time, so a
-- workflow whose steps ended in several states waits for a newer worker.
CREATE OR REPLACE FUNCTION backwave.purge(
    s backwave.stamp, p_state backwave.job_state, p_before bigint, p_limit integer
) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN backwave.sweep(s, p_state::text, jsonb_build_object(p_state::text, p_before), p_limit);
END $$;
