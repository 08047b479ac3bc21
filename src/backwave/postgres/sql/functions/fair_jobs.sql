-- Locks and returns a fair queue's next due jobs of one priority. `seen` counts those that were
-- locked by others too. `cut` says that keys with nothing due ended the search early. Some of their
-- jobs are then put out of its way until they fall due, so that it does not pay for them again.
-- `put_away` says that some were.
CREATE OR REPLACE FUNCTION backwave.fair_jobs(
    c backwave.claimer, q backwave.queues, p_priority smallint, p_sets text[], p_count integer,
    OUT jobs backwave.candidate[], OUT seen integer, OUT cut boolean, OUT put_away boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_set text;
    found_jobs record;
    v_early text[];
    v_rows tid[];
    v_locked tid[];
BEGIN
    cut := false;
    put_away := false;
    FOREACH v_set IN ARRAY p_sets LOOP
        found_jobs := backwave.jobs_by_turn(c, q, p_priority, v_set, p_count);
        jobs := jobs || found_jobs.jobs;
        v_early := found_jobs.early;
        CONTINUE WHEN v_early IS NULL;
        cut := true;
        UPDATE backwave.live SET hold = 'early' WHERE ctid = ANY (ARRAY(
            SELECT head.ctid FROM unnest(v_early) key, LATERAL (
                SELECT ctid FROM backwave.live
                WHERE stage = 'ready' AND hold IS NULL AND queue = q.name AND priority = p_priority
                    AND budgets = v_set AND limit_key = key AND due_at > c.now AND {may_run}
                ORDER BY {oldest_first} LIMIT 64 FOR UPDATE SKIP LOCKED
            ) head
        ));
        put_away := put_away OR FOUND;
        -- The keys that follow are likely to be the same, and a claim for every 32 would be slow.
        UPDATE backwave.live SET hold = 'early' WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM backwave.live WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM (
                    SELECT ctid, due_at FROM backwave.live
                    WHERE stage = 'ready' AND hold IS NULL AND queue = q.name AND priority = p_priority
                        AND budgets = v_set AND limit_key > v_early[cardinality(v_early)]
                    ORDER BY limit_key, {oldest_first} LIMIT 2048
                ) following
                WHERE due_at > c.now
            )) AND CASE WHEN stage = 'ready' AND due_at > c.now THEN true END
            FOR UPDATE SKIP LOCKED
        ));
        put_away := put_away OR FOUND;
    END LOOP;
    jobs := ARRAY(SELECT job FROM unnest(jobs) job ORDER BY lap, key, {oldest_first} LIMIT p_count);
    v_rows := ARRAY(SELECT row_id FROM unnest(jobs) ORDER BY row_id);
    seen := cardinality(jobs);
    -- A row that has changed since it was read has another place, and is left to the next claim.
    v_locked := backwave.lock_ready(v_rows);
    IF v_locked <> v_rows THEN
        jobs := ARRAY(SELECT job FROM unnest(jobs) job WHERE id IS NULL OR row_id = ANY (v_locked));
    END IF;
END $$;
