-- One step of `sweep` through the lapsed idempotency keys. A key stays while its job is unfinished.
CREATE OR REPLACE FUNCTION backwave.sweep_keys(
    p_after bigint[], p_until bigint[], p_limit integer,
    OUT seen integer, OUT deleted integer, OUT reached bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_free tid[];
BEGIN
    SELECT count(*), max(ARRAY[expires_at, job_ids[1]]), array_agg(row_id) FILTER (
        WHERE (SELECT true FROM backwave.live WHERE id = ANY (job_ids) LIMIT 1) IS NULL
    )
    INTO seen, reached, v_free FROM (
        SELECT ctid AS row_id, expires_at, job_ids FROM backwave.keys
        WHERE expires_at IS NOT NULL AND (expires_at, job_ids[1]) > (p_after[1], p_after[2])
            AND (expires_at, job_ids[1]) <= (p_until[1], p_until[2])
        ORDER BY expires_at, job_ids[1] LIMIT p_limit
    ) lapsed;
    -- A place may have been given to another key since, so the test is made again.
    DELETE FROM backwave.keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM backwave.keys k WHERE ctid = ANY (v_free) AND CASE
            WHEN expires_at <= p_until[1]
            THEN (SELECT true FROM backwave.live WHERE id = ANY (k.job_ids) LIMIT 1) IS NULL
        END
        FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS deleted = ROW_COUNT;
END $$;
