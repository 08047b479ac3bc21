-- Locks and returns the first job on its last chance that its key and budgets allow, if any.
CREATE OR REPLACE FUNCTION backwave.last_chance_job(
    c backwave.claimer, q backwave.queues, p_queue text,
    OUT chosen tid[], OUT throttled boolean, OUT opens_at bigint
)
LANGUAGE plpgsql AS $$
DECLARE
    v_running jsonb;
    job record;
    allowed record;
BEGIN
    chosen := '{}';
    throttled := false;
    FOR job IN
        SELECT ctid AS row_id, limit_key, cost FROM backwave.live
        WHERE stage = 'last_chance' AND queue = p_queue AND due_at <= c.now AND {may_run}
        ORDER BY {claim_order}
    LOOP
        IF job.limit_key IS NOT NULL AND (q.key_limit IS NOT NULL OR q.key_rate IS NOT NULL) THEN
            v_running := coalesce(v_running, backwave.running_by_key(p_queue), '{}');
            allowed := backwave.key_room(c.now, q, job.limit_key, v_running);
            IF allowed.room <= 0 THEN
                throttled := throttled OR allowed.opens_at IS NOT NULL;
                opens_at := least(opens_at, allowed.opens_at);
                CONTINUE;
            END IF;
        END IF;
        IF job.cost IS NOT NULL THEN
            CONTINUE WHEN NOT backwave.lock_budgets(ARRAY(SELECT jsonb_object_keys(job.cost)));
            allowed := backwave.budget_room(c.now, job.cost, NULL);
            IF NOT allowed.fits THEN
                CONTINUE WHEN backwave.is_over_budget(job.cost);
                throttled := true;
                opens_at := least(opens_at, allowed.opens_at);
                CONTINUE;
            END IF;
        END IF;
        chosen := ARRAY(
            SELECT ctid FROM backwave.live
            WHERE ctid = job.row_id AND CASE WHEN stage = 'last_chance' THEN true END
            FOR UPDATE SKIP LOCKED
        );
        EXIT WHEN chosen <> '{}';
    END LOOP;
END $$;
