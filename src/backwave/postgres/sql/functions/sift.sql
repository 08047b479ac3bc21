-- Goes through locked candidates in order, and chooses up to `p_count` that their keys and budgets
-- allow. A job that its key holds back is parked, and one that no budget can cover is set aside, so
-- that each is stepped over once and not by every claim. `p_rooms` is from `affordable_sets`.
-- `p_visited` is set if `unpark` stopped early. A job of another key must then not pass its parked ones.
-- `keys` are those of the chosen jobs. In a fair queue, `turns` has the new turn of each set of budgets.
CREATE OR REPLACE FUNCTION backwave.sift(
    p_now bigint, q backwave.queues, p_priority smallint, p_jobs backwave.candidate[], p_rooms jsonb,
    p_count integer, p_running jsonb, p_visited text[],
    OUT chosen tid[], OUT keys text[], OUT turns jsonb, OUT set_aside boolean, OUT unpaid boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_keyed boolean := q.key_limit IS NOT NULL OR q.key_rate IS NOT NULL;
    v_limit_alone boolean := p_rooms = '{"": {}}' AND q.key_rate IS NULL AND p_visited IS NULL;
    v_all_fit boolean := v_limit_alone AND cardinality(p_jobs) BETWEEN 1 AND p_count;
    v_key_numbers integer[];
    v_key_rooms bigint[];
    v_spent jsonb := '{}';
    v_after jsonb;
    v_refused text[] := '{}';
    v_parked tid[] := '{}';
    v_over tid[] := '{}';
    v_last backwave.candidate;
    v_verdict text;
    job backwave.candidate;
    n integer := 0;
    k integer;
BEGIN
    turns := '{}';
    set_aside := false;
    unpaid := false;
    -- Usually nothing is held back, and a query or two show it sooner than the loop.
    IF v_all_fit AND v_keyed THEN
        v_all_fit := NOT EXISTS (
            SELECT FROM unnest(p_jobs) WHERE key <> ''
            GROUP BY key HAVING count(*) + coalesce((p_running ->> key)::integer, 0) > q.key_limit
        );
    END IF;
    IF v_all_fit THEN
        SELECT coalesce(array_agg(row_id), '{}'), array_agg(key) INTO chosen, keys
        FROM unnest(p_jobs) WHERE row_id IS NOT NULL;
        IF q.fair THEN
            turns := backwave.turn_after(q, p_priority, p_jobs[cardinality(p_jobs)]);
        END IF;
        RETURN;
    END IF;

    chosen := '{}';
    IF v_limit_alone AND v_keyed AND NOT q.fair THEN
        SELECT
            coalesce(array_agg(row_id) FILTER (WHERE fits), '{}'), array_agg(key) FILTER (WHERE fits),
            coalesce(array_agg(row_id) FILTER (WHERE NOT fits), '{}')
        INTO chosen, keys, v_parked
        FROM (
            SELECT *, count(*) FILTER (WHERE fits) OVER (ORDER BY ordinality) - fits::integer AS ahead
            FROM (
                SELECT row_id, key, ordinality, key = '' OR q.key_limit >= coalesce((p_running ->> key)::integer, 0)
                    + row_number() OVER (PARTITION BY key ORDER BY ordinality) AS fits
                FROM unnest(p_jobs) WITH ORDINALITY
            ) judged
        ) counted
        WHERE ahead < p_count;
        p_jobs := '{}';  -- That leaves nothing for the loop.
    ELSIF v_keyed THEN
        v_key_rooms := array_fill(NULL::bigint, ARRAY[cardinality(p_jobs)]);
        v_key_numbers := ARRAY(
            SELECT dense_rank() OVER (ORDER BY key) FROM unnest(p_jobs) WITH ORDINALITY
            ORDER BY ordinality
        );
    END IF;
    FOREACH job IN ARRAY p_jobs LOOP
        n := n + 1;
        EXIT WHEN cardinality(chosen) = p_count;
        CONTINUE WHEN job.budgets = ANY (v_refused);
        IF job.cost IS NOT NULL THEN
            SELECT
                max(CASE
                    WHEN value::bigint > (p_rooms -> job.budgets -> key -> 1)::bigint THEN 'too much'
                    WHEN spent > (p_rooms -> job.budgets -> key -> 0)::bigint THEN 'not now'
                END),
                v_spent || jsonb_object_agg(key, spent)
            INTO v_verdict, v_after
            FROM jsonb_each(job.cost), LATERAL (
                SELECT value::bigint + coalesce((v_spent -> key)::bigint, 0) AS spent
            ) sums;
            IF v_verdict = 'too much' THEN
                v_over := array_append(v_over, job.row_id);
                CONTINUE;
            END IF;
        END IF;
        IF v_keyed AND job.key <> '' AND job.row_id IS NOT NULL THEN
            k := v_key_numbers[n];
            IF v_key_rooms[k] IS NULL THEN
                v_key_rooms[k] := (backwave.key_room(p_now, q, job.key, p_running)).room;
            END IF;
            IF v_key_rooms[k] > 0 AND job.key <> ALL (p_visited) THEN
                IF backwave.follows_parked_job(q.name, p_priority, job) THEN
                    v_key_rooms[k] := 0;
                END IF;
            END IF;
            IF v_key_rooms[k] <= 0 THEN
                v_parked := array_append(v_parked, job.row_id);
                CONTINUE;
            END IF;
        END IF;
        IF job.cost IS NOT NULL THEN
            IF v_verdict = 'not now' THEN  -- No cheaper job may pass it.
                v_refused := v_refused || job.budgets;
                CONTINUE;
            END IF;
            v_spent := v_after;
        END IF;
        IF job.row_id IS NOT NULL THEN
            chosen := array_append(chosen, job.row_id);
            IF v_keyed AND job.key <> '' THEN
                v_key_rooms[k] := v_key_rooms[k] - 1;
                keys := array_append(keys, job.key);
            END IF;
        END IF;
        CONTINUE WHEN q.fair IS NOT TRUE;
        IF v_last.budgets <> job.budgets THEN
            turns := turns || backwave.turn_after(q, p_priority, v_last);
        END IF;
        v_last := job;
    END LOOP;
    IF v_last.budgets IS NOT NULL THEN
        turns := turns || backwave.turn_after(q, p_priority, v_last);
    END IF;

    IF v_parked <> '{}' THEN
        WITH parked AS (
            UPDATE backwave.live SET stage = 'parked', hold = NULL WHERE ctid = ANY (v_parked)
            RETURNING limit_key
        )
        INSERT INTO backwave.parked_keys SELECT DISTINCT q.name, limit_key, 0 FROM parked
        ON CONFLICT DO NOTHING;
    END IF;
    IF v_over <> '{}' THEN
        UPDATE backwave.live SET stage = 'behind', hold = 'over_budget' WHERE ctid = ANY (v_over);
    END IF;
    set_aside := v_parked <> '{}' OR v_over <> '{}';
    unpaid := v_refused <> '{}';
END $$;
