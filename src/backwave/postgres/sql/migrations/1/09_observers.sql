CREATE FUNCTION backwave.subscribe(p_subscriptions jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backwave.observers AS old
    SELECT * FROM jsonb_to_recordset(p_subscriptions) AS s (observer text, states backwave.job_state[])
    ORDER BY observer
    ON CONFLICT (name) DO UPDATE SET states = excluded.states WHERE old.states <> excluded.states;
END $$;

CREATE FUNCTION backwave.unsubscribe(p_observer text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.deliveries WHERE observer = p_observer;
    DELETE FROM backwave.observers WHERE name = p_observer;
    RETURN FOUND;
END $$;

-- Leases an observer's due deliveries, after deleting those that it has made and postponing those
-- that failed. Returns the deliveries, and when the next one falls due.
CREATE FUNCTION backwave.exchange_deliveries(
    s backwave.stamp, p_observer text, p_made bigint[], p_failed bigint[], p_delays bigint[],
    p_limit integer, p_lease bigint
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_taken json;
BEGIN
    DELETE FROM backwave.deliveries WHERE id = ANY (p_made);
    UPDATE backwave.deliveries SET due_at = s.now + p_delays[width_bucket(id, p_failed)]
    WHERE id = ANY (p_failed);

    WITH taken AS (
        UPDATE backwave.deliveries SET due_at = s.now + p_lease, tries = tries + 1
        WHERE id = ANY (ARRAY(
            SELECT id FROM backwave.deliveries WHERE observer = p_observer AND due_at <= s.now
            ORDER BY due_at, id LIMIT p_limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING id, tries, job_id, name, queue, transition AS t
    )
    SELECT json_agg(json_build_array(
        id, tries, job_id, name, queue,
        json_build_array((t).at, (t).state, (t).attempt, (t).cause, (t).detail)
    ) ORDER BY id)
    INTO v_taken FROM taken;
    RETURN json_build_array(coalesce(v_taken, '[]'), (
        SELECT due_at FROM backwave.deliveries WHERE observer = p_observer ORDER BY due_at LIMIT 1
    ));
END $$;
