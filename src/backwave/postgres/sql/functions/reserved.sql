-- What a job must leave of each of its budgets for those that come before it in any queue: up to a
-- thousand due jobs of a higher priority, the next job of each older backlog of its own priority,
-- and the jobs on their last chance. Its own backlog is older if the claimer cannot run the oldest
-- job there. `p_next` is as `next_job` gives it.
CREATE OR REPLACE FUNCTION backwave.reserved(
    c backwave.claimer, p_priority smallint, p_next backwave.candidate
) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    v_anyone backwave.claimer := ROW(c.now, NULL, true, NULL, true);
    v_names text[] := ARRAY(SELECT jsonb_object_keys(p_next.cost));
    v_ahead backwave.candidate[] := '{}';
    v_head backwave.candidate;
    other record;
BEGIN
    FOR other IN
        WITH RECURSIVE backlogs (budgets, queue, priority) AS (
            SELECT '' COLLATE "C", '' COLLATE "C", 0::smallint
            UNION ALL
            SELECT l.* FROM backlogs b, LATERAL (
                SELECT budgets, queue, priority FROM backwave.live
                WHERE stage = 'ready' AND cost IS NOT NULL
                    AND (budgets, queue, priority) > (b.budgets, b.queue, b.priority)
                ORDER BY budgets, queue, priority LIMIT 1
            ) l
        )
        SELECT * FROM backlogs
        WHERE priority >= p_priority AND nullif(budgets, '')::jsonb ?| v_names
        ORDER BY priority DESC, queue, budgets
    LOOP
        EXIT WHEN cardinality(v_ahead) >= 1000;
        v_head := backwave.next_job(v_anyone, other.queue, other.priority, other.budgets);
        CONTINUE WHEN v_head.id IS NULL OR NOT backwave.is_served(c, other.queue, v_head.name);
        IF other.priority > p_priority THEN
            v_ahead := v_ahead
                || backwave.oldest_jobs(v_anyone, other.queue, other.priority, other.budgets, true, 1000)
                || backwave.oldest_jobs(v_anyone, other.queue, other.priority, other.budgets, false, 1000);
        ELSIF (v_head.due_at, v_head.id) < (p_next.due_at, p_next.id) THEN
            v_ahead := v_ahead || v_head;
        END IF;
    END LOOP;
    v_ahead := v_ahead || ARRAY(
        SELECT {candidate} FROM backwave.live
        WHERE stage = 'last_chance' AND cost ?| v_names AND priority >= p_priority
            AND backwave.is_served(c, queue, name)
    );
    RETURN (
        SELECT jsonb_object_agg(key, amount) FROM (
            SELECT part.key, sum(value::bigint * jobs) AS amount
            FROM (SELECT cost, count(*) AS jobs FROM unnest(v_ahead) GROUP BY cost) alike,
                jsonb_each(cost) part
            WHERE NOT backwave.is_over_budget(cost) GROUP BY part.key
        ) sums
    );
END $$;
