-- Goes through locked candidates in order, and chooses up to `p_count` that their keys and budgets
-- allow. A job that its key holds back is parked, and one that no budget can cover is set aside, so
-- that each is stepped over once and not by every claim. `p_rooms` is from `affordable_sets`.
-- `turns` maps each set of budgets to [lap, key] of the last job chosen from it.
CREATE OR REPLACE FUNCTION backwave.sift(
    p_now bigint, q backwave.queues, p_jobs backwave.candidate[], p_rooms jsonb, p_count integer,
    OUT chosen tid[], OUT turns jsonb, OUT set_aside boolean, OUT unpaid boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_keyed boolean := q.key_limit IS NOT NULL OR q.key_rate IS NOT NULL;
    v_running jsonb;
    v_key_numbers integer[];
    v_key_rooms bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(p_jobs)]);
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
    chosen := '{}';
    turns := '{}';
    IF v_keyed THEN
        v_running := CASE WHEN q.key_limit IS NOT NULL THEN backwave.running_by_key(q.name) END;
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
                v_key_rooms[k] := (backwave.key_room(p_now, q, job.key, v_running)).room;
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
            END IF;
        END IF;
        IF v_last.budgets <> job.budgets THEN
            turns := turns || jsonb_build_object(v_last.budgets, jsonb_build_array(v_last.lap, v_last.key));
        END IF;
        v_last := job;
    END LOOP;
    IF v_last.budgets IS NOT NULL THEN
        turns := turns || jsonb_build_object(v_last.budgets, jsonb_build_array(v_last.lap, v_last.key));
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
