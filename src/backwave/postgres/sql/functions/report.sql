CREATE OR REPLACE FUNCTION backwave.report(s backwave.stamp, p_worker text, p_groups jsonb) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    written record := backwave.write_outcomes(s, p_worker, p_groups);
BEGIN
    RETURN json_build_object('stale', written.stale, 'freed', written.freed, 'unsettled', backwave.unsettled());
END $$;
