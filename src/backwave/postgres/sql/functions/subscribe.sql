CREATE OR REPLACE FUNCTION backwave.subscribe(p_subscriptions jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backwave.observers AS old
    SELECT * FROM jsonb_to_recordset(p_subscriptions) AS s (observer text, states backwave.job_state[])
    ORDER BY observer
    ON CONFLICT (name) DO UPDATE SET states = excluded.states WHERE old.states <> excluded.states;
END $$;
