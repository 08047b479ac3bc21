-- Chooses and locks jobs of a key-limited queue. A job whose key is saturated is parked, out of the
-- claim index, so that it is stepped over once and not by every claim. The heads of the parked keys
-- are merged back in. `again` says that the parking was cut short.
CREATE OR REPLACE FUNCTION backwave.choose_by_key(
    p_now bigint, q backwave.queues, p_room integer, p_names text[], p_suspects boolean,
    OUT chosen tid[], OUT again boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_running jsonb := backwave.running_by_key(q.name);
    v_window integer := p_room;
    v_ready tid[];
    v_excess tid[];
    v_seen integer;
BEGIN
    FOR round IN 1..4 LOOP
        v_ready := backwave.ready_jobs(p_now, q.name, v_window, p_names, p_suspects, NULL, NULL);
        WITH candidates AS (
            SELECT head.*, true AS parked FROM unnest(backwave.parked_keys(q.name)) key, LATERAL (
                SELECT ctid AS row_id, id, priority, due_at, limit_key FROM backwave.live
                WHERE stage = 'parked' AND queue = q.name AND limit_key = key AND due_at <= p_now
                    AND name = ANY (p_names) AND (p_suspects OR NOT suspect)
                ORDER BY {claim_order}
                LIMIT least(p_room, greatest(0, q.key_limit - coalesce((v_running ->> key)::integer, 0)))
                FOR UPDATE SKIP LOCKED
            ) head
            UNION ALL
            SELECT ctid, id, priority, due_at, limit_key, false
            FROM backwave.live WHERE ctid = ANY (v_ready)
        ), ranked AS (
            SELECT *, limit_key IS NULL OR q.key_limit >= coalesce((v_running ->> limit_key)::integer, 0)
                + row_number() OVER (PARTITION BY limit_key ORDER BY {claim_order}) AS allowed
            FROM candidates
        )
        SELECT
            coalesce((array_agg(row_id ORDER BY {claim_order}) FILTER (WHERE allowed))[1:p_room], '{}'),
            array_agg(row_id) FILTER (WHERE NOT allowed AND NOT parked),
            count(*) FILTER (WHERE NOT parked)
        INTO chosen, v_excess, v_seen
        FROM ranked;

        UPDATE backwave.live SET stage = 'parked' WHERE ctid = ANY (v_excess);
        -- A parked head counts for nothing here: it may be due later than a job beyond the window.
        again := v_excess IS NOT NULL AND v_seen = v_window
            AND v_seen - cardinality(v_excess) < p_room;
        EXIT WHEN NOT again;
        v_window := greatest(v_window, least(v_window * 8, 2000));
    END LOOP;
END $$;
