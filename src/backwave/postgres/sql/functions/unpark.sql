-- Makes ready as many parked jobs of each key as may start. `more` says that it stopped early, and
-- `woke` that it found some. The caller holds the queue's row.
CREATE OR REPLACE FUNCTION backwave.unpark(
    p_now bigint, q backwave.queues, p_count integer, OUT woke boolean, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_running jsonb := CASE WHEN q.key_limit IS NOT NULL THEN backwave.running_by_key(q.name) END;
    v_most integer := p_count + 100;
    v_rows tid[] := '{}';
    v_heads tid[];
    v_left boolean;
    v_done text[] := '{}';
    v_keys text[];
    v_key text COLLATE "C";
    allowed record;
BEGIN
    v_keys := ARRAY(
        SELECT key FROM backwave.parked_keys
        WHERE queue = q.name AND opens_at <= p_now
            AND (q.key_limit IS NULL OR q.key_limit > coalesce((v_running ->> key)::integer, 0))
        ORDER BY opens_at, key LIMIT v_most
    );
    more := cardinality(v_keys) = v_most;
    FOREACH v_key IN ARRAY v_keys LOOP
        IF cardinality(v_rows) >= 4 * v_most THEN
            more := true;
            EXIT;
        END IF;
        allowed := backwave.key_room(p_now, q, v_key, v_running);
        v_left := true;
        IF allowed.room > 0 THEN
            -- Jobs with a cost and jobs without go apart, as the first may have to wait on.
            SELECT array_agg(row_id) FILTER (WHERE place <= least(allowed.room, p_count)), max(place)
                > least(allowed.room, p_count)
            INTO v_heads, v_left
            FROM unnest('{t,f}'::boolean[]) is_free, LATERAL (
                SELECT row_id, row_number() OVER () AS place FROM (
                    SELECT ctid AS row_id FROM backwave.live
                    WHERE stage = 'parked' AND queue = q.name AND limit_key = v_key
                        AND (cost IS NULL) = is_free
                    ORDER BY {claim_order} LIMIT least(allowed.room, p_count) + 1
                ) heads
            ) placed;
            v_rows := v_rows || v_heads;
        END IF;
        IF v_left IS NOT TRUE THEN
            v_done := v_done || v_key;
        ELSIF more OR allowed.opens_at IS NOT NULL THEN
            UPDATE backwave.parked_keys SET opens_at = coalesce(allowed.opens_at, p_now)
            WHERE queue = q.name AND key = v_key;
        END IF;
    END LOOP;
    woke := v_rows <> '{}';
    IF woke THEN
        WITH woken AS (
            UPDATE backwave.live SET stage = 'ready' WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM backwave.live WHERE ctid = ANY (v_rows) FOR UPDATE SKIP LOCKED
            ))
            RETURNING id
        )
        -- One that is locked stays parked, so its key must stay listed.
        SELECT CASE WHEN count(*) = cardinality(v_rows) THEN v_done ELSE '{}' END, count(*) > 0
        INTO v_done, woke FROM woken;
    END IF;
    IF v_done <> '{}' THEN
        DELETE FROM backwave.parked_keys WHERE queue = q.name AND key = ANY (v_done);
    END IF;
END $$;
