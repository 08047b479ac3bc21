-- The first due jobs that a queue's key limit lets start, found without parking any. It takes no lock.
-- Parking writes every job of a backlog once more, so a long backlog of few keys is read key by key
-- instead. Null leaves the choice to `sift`: the queue has other rules, parked jobs, priorities or
-- costs, or the keys would cost more to read than the jobs that are asked for.
CREATE OR REPLACE FUNCTION backwave.unheld_jobs(
    c backwave.claimer, q backwave.queues, p_count integer, p_running jsonb
) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[];
    v_keys text[];
    v_full text[];
    v_end text COLLATE "C";
    v_seen integer;
BEGIN
    IF q.key_limit IS NULL OR q.key_rate IS NOT NULL OR q.fair THEN
        RETURN NULL;
    END IF;
    IF (SELECT key FROM backwave.parked_keys WHERE queue = q.name ORDER BY key LIMIT 1) IS NOT NULL
        OR backwave.next_priority(q.name, 101) > 0 OR backwave.next_priority(q.name, 0) < 0
        OR backwave.budget_sets(q.name, 0::smallint) <> '{""}'
    THEN
        RETURN NULL;
    END IF;

    SELECT coalesce(array_agg(row_id), '{}'), array_agg(limit_key) INTO v_rows, v_keys FROM (
        (
            SELECT ctid AS row_id, limit_key, due_at, id FROM backwave.live
            WHERE {is_ranked} AND queue = q.name AND priority = 0 AND budgets = ''
                AND (limit_key IS NULL) = (SELECT false) AND due_at <= c.now AND {may_run}
            ORDER BY {oldest_first} LIMIT p_count
        )
        UNION ALL
        (
            SELECT ctid, limit_key, due_at, id FROM backwave.live
            WHERE {is_plain} AND queue = q.name AND due_at <= c.now AND {may_run}
            ORDER BY {oldest_first} LIMIT p_count
        )
        ORDER BY {oldest_first} LIMIT p_count
    ) oldest;
    IF NOT EXISTS (
        SELECT FROM unnest(v_keys) key WHERE key IS NOT NULL
        GROUP BY key HAVING count(*) + coalesce((p_running ->> key)::integer, 0) > q.key_limit
    ) THEN
        RETURN v_rows;
    ELSIF cardinality(v_rows) < p_count THEN
        RETURN NULL;  -- So few are parked at little cost.
    END IF;

    -- The keys with room lie in the gaps between the full ones. A look into an index reads on to the
    -- end of its page unless it has a bound, so an empty gap costs far less than a key.
    v_full := ARRAY(
        SELECT key FROM jsonb_each(p_running) WHERE value::integer >= q.key_limit ORDER BY key COLLATE "C"
    );
    IF cardinality(v_full) > p_count THEN
        RETURN NULL;
    END IF;
    v_end := (
        SELECT limit_key || '.' FROM backwave.live WHERE {is_keyed} ORDER BY limit_key DESC LIMIT 1
    );
    v_keys := ARRAY(
        WITH RECURSIVE hop (key, bound, has_room) AS (
            SELECT key COLLATE "C", bound COLLATE "C", false
            FROM unnest(''::text || v_full, v_full || v_end) gaps (key, bound)
            UNION ALL
            SELECT limit_key, bound, true FROM hop, LATERAL (
                SELECT limit_key FROM backwave.live
                WHERE {is_keyed} AND limit_key > key AND limit_key < bound ORDER BY limit_key LIMIT 1
            ) following
        )
        SELECT key FROM hop WHERE has_room LIMIT p_count + 1
    );
    IF cardinality(v_keys) > p_count THEN
        RETURN NULL;
    END IF;
    SELECT coalesce((array_agg(row_id ORDER BY {oldest_first}))[:p_count], '{}'), count(*)
    INTO v_rows, v_seen
    FROM (
        SELECT head.* FROM unnest(v_keys) key, LATERAL (
            SELECT ctid AS row_id, due_at, id FROM backwave.live
            WHERE {is_keyed} AND limit_key = key AND due_at <= c.now AND {may_run}
            ORDER BY limit_key, {oldest_first}
            LIMIT least(p_count, q.key_limit - coalesce((p_running ->> key)::integer, 0))
        ) head
        UNION ALL
        (
            SELECT ctid, due_at, id FROM backwave.live
            WHERE {is_plain} AND queue = q.name AND due_at <= c.now AND {may_run}
            ORDER BY {oldest_first} LIMIT p_count
        )
        LIMIT 4 * p_count
    ) heads;
    RETURN CASE WHEN v_seen < 4 * p_count THEN v_rows END;
END $$;
