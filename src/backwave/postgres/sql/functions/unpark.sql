-- Makes ready as many parked jobs of each key as may start. `more` says that it stopped early, and
-- `woke` that it found some. The caller holds the queue's row.
CREATE OR REPLACE FUNCTION backwave.unpark(
    c backwave.claimer, q backwave.queues, p_count integer, OUT woke boolean, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_running jsonb := CASE WHEN q.key_limit IS NOT NULL THEN backwave.running_by_key(q.name) END;
    v_most integer := p_count + 100;
    v_rows tid[] := '{}';
    v_heads tid[];
    v_all_may_run boolean;
    v_open text[] := '{}';
    v_empty text[] := '{}';
    v_keys text[];
    v_key text COLLATE "C";
    allowed record;
BEGIN
    v_keys := ARRAY(
        SELECT key FROM backwave.parked_keys
        WHERE queue = q.name AND opens_at <= c.now
            AND (q.key_limit IS NULL OR q.key_limit > coalesce((v_running ->> key)::integer, 0))
        ORDER BY opens_at, key LIMIT v_most
    );
    more := cardinality(v_keys) = v_most;
    FOREACH v_key IN ARRAY v_keys LOOP
        IF cardinality(v_rows) >= 4 * v_most THEN
            more := true;
            EXIT;
        END IF;
        allowed := backwave.key_room(c.now, q, v_key, v_running);
        IF allowed.room <= 0 THEN
            UPDATE backwave.parked_keys SET opens_at = allowed.opens_at
            WHERE queue = q.name AND key = v_key AND allowed.opens_at IS NOT NULL;
            CONTINUE;
        END IF;
        v_open := v_open || v_key;
        -- A job that this worker cannot run comes back for the others, but takes none of its room.
        FOR look IN 1..2 LOOP
            -- Jobs with a cost and jobs without go apart, as the first may have to wait on.
            SELECT array_agg(row_id), bool_and(may_run) INTO v_heads, v_all_may_run
            FROM unnest('{t,f}'::boolean[]) is_free, LATERAL (
                SELECT ctid AS row_id, {may_run} AS may_run FROM backwave.live
                WHERE stage = 'parked' AND queue = q.name AND limit_key = v_key
                    AND (cost IS NULL) = is_free AND (look = 1 OR {may_run})
                ORDER BY {claim_order} LIMIT least(allowed.room, p_count) FOR UPDATE SKIP LOCKED
            ) heads;
            v_rows := v_rows || v_heads;
            IF look = 1 AND v_heads IS NULL THEN
                v_empty := v_empty || v_key;
            END IF;
            EXIT WHEN v_all_may_run IS NOT FALSE;
        END LOOP;
    END LOOP;
    woke := v_rows <> '{}';
    IF v_open = '{}' THEN
        RETURN;
    END IF;
    UPDATE backwave.live SET stage = 'ready' WHERE ctid = ANY (v_rows);
    DELETE FROM backwave.parked_keys k WHERE queue = q.name AND key = ANY (v_open) AND (
        SELECT id FROM backwave.live WHERE stage = 'parked' AND queue = q.name AND limit_key = k.key
        ORDER BY cost IS NULL, {claim_order} LIMIT 1
    ) IS NULL;
    IF more THEN
        -- The other keys come next. One whose jobs are all locked stays out of their way a while.
        UPDATE backwave.parked_keys
        SET opens_at = c.now + CASE WHEN key = ANY (v_empty) THEN 100000 ELSE 0 END
        WHERE queue = q.name AND key = ANY (v_open);
    END IF;
END $$;
