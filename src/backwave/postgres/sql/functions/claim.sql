-- The claim as a worker of 0.1 calls it. That would run a job's finished steps again, so it is given
-- no job that has checkpoints.
CREATE OR REPLACE FUNCTION backwave.claim(
    s backwave.stamp, p_worker text, p_number bigint, p_lease bigint, p_total integer,
    p_queues text[], p_quotas integer[], p_cursor_dues bigint[], p_cursor_ids bigint[],
    p_names text[], p_max_attempts integer[], p_suspects text
) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN backwave.claim_jobs(
        s, p_worker, p_number, p_lease, p_total, p_queues, p_quotas, p_cursor_dues, p_cursor_ids,
        p_names, p_max_attempts, p_suspects, false, NULL
    );
END $$;
