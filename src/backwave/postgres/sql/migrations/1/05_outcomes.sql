-- `p_groups` is a JSON array of outcomes that share a state and a cause: {state, cause, spent, ids,
-- attempts, notes}, with the ids sorted and both lists written as array literals.
CREATE FUNCTION backwave.report(s backwave.stamp, p_worker text, p_groups jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    g record;
    v_moved bigint[];
    v_stale bigint[] := '{}';
BEGIN
    FOR g IN
        SELECT * FROM jsonb_to_recordset(p_groups) AS outcomes (
            state backwave.job_state, cause text, spent integer,
            ids bigint[], attempts integer[], notes jsonb
        )
    LOOP
        IF g.state = 'pending' THEN
            v_moved := backwave.put_back(
                s, g.ids, p_worker, g.attempts, g.cause, g.spent, g.notes, NULL
            );
        ELSE
            v_moved := backwave.finish(
                s, g.ids, p_worker, g.attempts, g.state, g.cause, g.spent, g.notes, NULL
            );
        END IF;
        IF cardinality(v_moved) < cardinality(g.ids) THEN
            v_stale := v_stale || ARRAY(SELECT unnest(g.ids) EXCEPT SELECT unnest(v_moved));
        END IF;
    END LOOP;
    RETURN json_build_object('stale', v_stale, 'unsettled', backwave.unsettled());
END $$;

-- A success written on the handler's own transaction. Returns 'ok', 'stale' or 'isolation'.
CREATE FUNCTION backwave.complete(
    s backwave.stamp, p_worker text, p_id bigint, p_attempt integer, p_notes jsonb
) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    -- Under an older snapshot the row that heartbeats have updated could not be deleted.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN 'isolation';
    END IF;
    IF backwave.finish(
        s, ARRAY[p_id], p_worker, ARRAY[p_attempt], 'succeeded', NULL, 0, p_notes, NULL
    ) = '{}' THEN
        RETURN 'stale';
    END IF;
    RETURN 'ok';
END $$;

-- Which of these jobs another transaction has locked, so that a report would have to wait.
CREATE FUNCTION backwave.locked(p_ids bigint[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_free bigint[] := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_ids) ORDER BY id FOR UPDATE SKIP LOCKED
    );
BEGIN
    RETURN to_json(ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_ids) AND NOT backwave.has(v_free, id)
    ));
END $$;

-- A locked row, such as one that `complete_in` has deleted but not yet committed, is skipped:
-- it is neither renewed nor stale.
CREATE FUNCTION backwave.heartbeat(
    s backwave.stamp, p_worker text, p_ids bigint[], p_attempts integer[], p_lease bigint,
    p_progress jsonb
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_mine bigint[];
    v_free bigint[];
    v_renewed bigint[];
BEGIN
    v_free := ARRAY(
        SELECT id FROM backwave.live
        WHERE id = ANY (p_ids) AND worker = p_worker
            AND attempt = p_attempts[width_bucket(id, p_ids)]
        ORDER BY id FOR UPDATE SKIP LOCKED
    );
    WITH renewed AS (
        UPDATE backwave.live SET
            lease_expires = s.now + p_lease,
            progress = coalesce(p_progress ->> id::text, progress)
        WHERE id = ANY (v_free) AND lease_expires > s.now
        RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO v_renewed FROM renewed;

    v_mine := v_renewed;
    IF cardinality(v_free) < cardinality(p_ids) THEN
        v_mine := v_mine || ARRAY(
            SELECT id FROM backwave.live
            WHERE id = ANY (p_ids) AND NOT backwave.has(v_free, id) AND worker = p_worker
                AND attempt = p_attempts[width_bucket(id, p_ids)]
        );
    END IF;
    RETURN json_build_object(
        'renewed', v_renewed,
        'stale', ARRAY(SELECT unnest(p_ids) EXCEPT SELECT unnest(v_mine)),
        'cancelled', ARRAY(SELECT id FROM backwave.live WHERE cancel_requested AND worker = p_worker)
    );
END $$;

-- Ends up to `p_limit` expired leases, and returns how many.
CREATE FUNCTION backwave.reap(s backwave.stamp, p_limit integer, p_detail text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_dead bigint[];
    v_back bigint[];
BEGIN
    SELECT array_agg(id) FILTER (WHERE spent), array_agg(id) FILTER (WHERE NOT spent)
    INTO v_dead, v_back
    FROM (
        SELECT id, failures + 1 >= max_attempts AND NOT cancel_requested AS spent
        FROM backwave.live WHERE stage = 'leased' AND lease_expires <= s.now
        LIMIT p_limit FOR UPDATE SKIP LOCKED
    ) expired;
    IF v_dead IS NOT NULL THEN
        PERFORM backwave.finish(
            s, v_dead, NULL, NULL, 'dead_lettered', 'lease_expired', 1, NULL, p_detail
        );
    END IF;
    IF v_back IS NOT NULL THEN
        PERFORM backwave.put_back(s, v_back, NULL, NULL, 'lease_expired', 1, NULL, p_detail);
    END IF;
    RETURN coalesce(cardinality(v_dead), 0) + coalesce(cardinality(v_back), 0);
END $$;
