-- Makes ready as many parked jobs of each key as may start. `more` says that it stopped early, `woke`
-- that it found some, and `visited` names the keys that had room. The caller holds the queue's row.
-- If the claim is sure to take just these jobs, they stay parked, which saves writing each twice. They
-- are then `certain`, and the caller leases them and calls `drop_empty_keys`.
CREATE OR REPLACE FUNCTION backwave.unpark(
    c backwave.claimer, q backwave.queues, p_count integer, p_running jsonb,
    OUT woke boolean, OUT more boolean, OUT visited text[], OUT certain tid[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_most integer := p_count + 100;
    v_keys text[] := ARRAY(
        SELECT key FROM backwave.parked_keys
        WHERE queue = q.name AND opens_at <= c.now
            AND (q.key_limit IS NULL OR q.key_limit > coalesce((p_running ->> key)::integer, 0))
        ORDER BY opens_at, key LIMIT v_most
    );
    v_rooms integer[];
    v_rows tid[] := '{}';
    v_empty text[] := '{}';
    v_unhindered boolean := NOT q.fair;
    v_key text COLLATE "C";
    allowed record;
    heads record;
BEGIN
    more := cardinality(v_keys) = v_most;
    visited := '{}';
    woke := false;
    FOREACH v_key IN ARRAY v_keys LOOP
        allowed := backwave.key_room(c.now, q, v_key, p_running);
        IF allowed.room > 0 THEN
            visited := array_append(visited, v_key);
            v_rooms := array_append(v_rooms, least(allowed.room, p_count)::integer);
        ELSIF allowed.opens_at IS NOT NULL THEN
            UPDATE backwave.parked_keys SET opens_at = allowed.opens_at
            WHERE queue = q.name AND key = v_key;
        END IF;
    END LOOP;
    IF visited = '{}' THEN
        RETURN;
    END IF;

    -- Jobs with a cost and jobs without go apart, as the first may have to wait on.
    FOR heads IN
        SELECT key, room, n, found_rows, all_may_run, unhindered
        FROM unnest(visited, v_rooms) WITH ORDINALITY keys (key, room, n), LATERAL (
            SELECT array_agg(row_id) AS found_rows, bool_and(may_run) AS all_may_run,
                bool_and(may_run AND is_free AND due_at <= c.now) AS unhindered
            FROM (VALUES (true), (false)) kinds (is_free), LATERAL (
                SELECT ctid AS row_id, due_at, {may_run} AS may_run FROM backwave.live
                WHERE stage = 'parked' AND queue = q.name AND limit_key = key AND (cost IS NULL) = is_free
                ORDER BY {claim_order} LIMIT room FOR UPDATE SKIP LOCKED
            ) first_jobs
        ) of_key
    LOOP
        IF cardinality(v_rows) >= 4 * v_most THEN
            more := true;
            visited := visited[:heads.n - 1];
            EXIT;
        END IF;
        v_rows := v_rows || heads.found_rows;
        v_unhindered := v_unhindered AND heads.unhindered IS NOT FALSE;
        IF heads.found_rows IS NULL THEN
            v_empty := v_empty || heads.key;
        ELSIF NOT heads.all_may_run THEN
            -- A job that this worker cannot run comes back for the others, but takes none of its room.
            v_rows := v_rows || ARRAY(
                SELECT ctid FROM (VALUES (true), (false)) kinds (is_free), LATERAL (
                    SELECT ctid FROM backwave.live
                    WHERE stage = 'parked' AND queue = q.name AND limit_key = heads.key
                        AND (cost IS NULL) = is_free AND {may_run}
                    ORDER BY {claim_order} LIMIT heads.room FOR UPDATE SKIP LOCKED
                ) first_jobs
            );
        END IF;
    END LOOP;
    woke := v_rows <> '{}';
    IF woke AND v_unhindered AND NOT more AND cardinality(v_rows) <= p_count THEN
        IF backwave.first_due(c, q.name, {long_ago}, c.now, true) IS NULL THEN
            certain := v_rows;
            RETURN;
        END IF;
    END IF;
    UPDATE backwave.live SET stage = 'ready' WHERE ctid = ANY (v_rows);
    PERFORM backwave.drop_empty_keys(q.name, visited);
    IF more THEN
        -- The other keys come next. One whose jobs are all locked stays out of their way a while.
        UPDATE backwave.parked_keys
        SET opens_at = c.now + CASE WHEN key = ANY (v_empty) THEN 100000 ELSE 0 END
        WHERE queue = q.name AND key = ANY (visited);
    END IF;
END $$;
