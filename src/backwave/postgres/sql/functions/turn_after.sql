-- A fair queue's turn once a job is chosen, as {its set of budgets: [lap, key, end, extensions]}.
-- New keys that sort last could keep a round going for ever. So `end` is the last key that waited when
-- the round passed its previous end, and `turn_of` closes a round that has done that too often.
CREATE OR REPLACE FUNCTION backwave.turn_after(
    q backwave.queues, p_priority smallint, p_job backwave.candidate
) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    v_before jsonb := q.turns -> p_priority::text -> p_job.budgets;
    v_end text COLLATE "C" := v_before ->> 2;
    v_extensions integer := v_before ->> 3;
BEGIN
    IF v_before IS NULL OR p_job.key <= v_before ->> 1 OR v_extensions = {most_extensions} THEN
        v_end := '';
        v_extensions := 0;
    ELSIF p_job.key > v_end THEN
        v_end := coalesce((
            SELECT limit_key FROM backwave.live
            WHERE stage = 'ready' AND hold IS NULL AND queue = q.name AND priority = p_priority
                AND budgets = p_job.budgets AND limit_key > p_job.key
            ORDER BY limit_key DESC LIMIT 1
        ), p_job.key);
        v_extensions := v_extensions + 1;
    END IF;
    RETURN jsonb_build_object(p_job.budgets, jsonb_build_array(p_job.lap, p_job.key, v_end, v_extensions));
END $$;
