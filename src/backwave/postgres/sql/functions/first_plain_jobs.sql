-- `plain_jobs` from the head of the queue. While an old snapshot is open, dead entries pile up there.
-- A session that meets many remembers a floor below which there is no ready job. One can only arrive
-- below it with an id that was not yet visible, or with a `readied` that had not yet ended.
CREATE OR REPLACE FUNCTION backwave.first_plain_jobs(c backwave.claimer, p_queue text, p_count integer)
RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    c_many constant integer := 2000;
    c_trusted_for constant bigint := 60000000;
    v_floors jsonb := backwave.recall('floors');
    v_old jsonb := v_floors -> p_queue;
    v_read bigint := pg_stat_get_xact_tuples_returned('backwave.live_plain'::regclass);
    v_dead bigint := v_old -> 'dead';  -- How many entries the last scan from the head passed,
    v_since bigint := v_old -> 'since';  -- and when.
    v_visible bigint;
    v_oldest bigint;
    v_floor bigint[] := {head};
    v_is_trusted boolean;
    v_rows tid[];
BEGIN
    IF v_old IS NULL THEN
        v_rows := backwave.plain_jobs(c, p_queue, p_count, {head});
        IF pg_stat_get_xact_tuples_returned('backwave.live_plain'::regclass) - v_read > p_count + c_many THEN
            PERFORM backwave.remember('floors', jsonb_object_agg(key, value)::text) FROM (
                SELECT * FROM jsonb_each(v_floors) WHERE abs(c.now - (value -> 'since')::bigint) < c_trusted_for
                UNION ALL
                SELECT p_queue, jsonb_build_object('since', c.now)
            ) recent;
        END IF;
        RETURN v_rows;
    END IF;

    v_visible := backwave.visible_ids();
    v_oldest := {oldest_xid};
    -- Reading more new jobs than there are dead entries would save nothing.
    v_is_trusted := abs(c.now - v_since) < c_trusted_for AND {last_job_id} - (v_old -> 'visible')::bigint < v_dead;
    IF v_is_trusted THEN
        v_floor := least(
            ARRAY[v_old -> 'due_at', v_old -> 'id']::bigint[],
            (
                SELECT min(ARRAY[due_at, id]) FROM backwave.live
                WHERE id > (v_old -> 'visible')::bigint AND CASE WHEN {is_plain} THEN queue = p_queue END
            ),
            (
                SELECT min(ARRAY[due_at, id]) FROM backwave.live
                WHERE stage = 'ready' AND queue = p_queue AND readied >= (v_old -> 'oldest')::bigint
            )
        );
    END IF;
    v_floor := coalesce((
        SELECT ARRAY[due_at, id] FROM backwave.live
        WHERE {is_plain} AND queue = p_queue AND (due_at, id) >= (v_floor[1], v_floor[2])
        ORDER BY {oldest_first} LIMIT 1
    ), ARRAY[{never}, 0]);
    IF v_is_trusted IS NOT TRUE THEN
        v_dead := pg_stat_get_xact_tuples_returned('backwave.live_plain'::regclass) - v_read;
        v_since := c.now;
    END IF;
    PERFORM backwave.remember('floors', CASE WHEN v_dead < c_many THEN v_floors - p_queue
        ELSE v_floors || jsonb_build_object(p_queue, jsonb_build_object(
            'due_at', v_floor[1], 'id', v_floor[2], 'visible', v_visible, 'oldest', v_oldest,
            'dead', v_dead, 'since', v_since
        ))
    END::text);
    RETURN backwave.plain_jobs(c, p_queue, p_count, ARRAY[v_floor[1], v_floor[2] - 1]);
END $$;
