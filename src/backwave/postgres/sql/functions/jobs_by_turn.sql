-- At least `p_count` due jobs of one priority and set of budgets, if there are so many, one from each
-- key in turn, each with its lap. It takes no lock.
-- Keys that have nothing due cost a look each. After 32 of those the search stops, and `early` names
-- them. The last of the jobs then has no row: it marks how far the search came.
CREATE OR REPLACE FUNCTION backwave.jobs_by_turn(
    c backwave.claimer, q backwave.queues, p_priority smallint, p_budgets text, p_count integer,
    OUT jobs backwave.candidate[], OUT early text[]
)
LANGUAGE plpgsql AS $$
DECLARE
    turn record := backwave.turn_of(q.turns, p_priority, p_budgets);
    v_lap bigint := turn.lap;
    v_turn text COLLATE "C" := turn.key;
    v_heads backwave.candidate[];
    v_found backwave.candidate[];
    v_early text[];
    v_last text COLLATE "C";
    v_depth integer;
    v_deepest bigint;
BEGIN
    -- Where keys have few jobs each, one scan finds their first ones far sooner than a look for each.
    SELECT
        array_agg(ROW(row_id, id, due_at, name, key, p_budgets, cost, v_lap)::backwave.candidate),
        max(key)
    INTO v_heads, v_last FROM (
        SELECT DISTINCT ON (key) * FROM (
            SELECT ctid AS row_id, id, due_at, name, limit_key AS key, cost FROM backwave.live
            WHERE stage = 'ready' AND hold IS NULL AND queue = q.name AND priority = p_priority
                AND budgets = p_budgets AND limit_key > v_turn AND {may_run}
            ORDER BY limit_key, {oldest_first} LIMIT p_count
        ) following
        ORDER BY key, {oldest_first}
    ) heads
    HAVING max(due_at) <= c.now;
    v_heads := coalesce(v_heads, '{}');

    early := '{}';
    FOR wrapped IN 0..1 LOOP
        IF wrapped = 1 THEN
            v_found := backwave.oldest_jobs(c, q.name, p_priority, p_budgets, true, 1);
            IF v_found <> '{}' THEN
                v_heads := v_heads || ARRAY(
                    SELECT ROW(row_id, id, due_at, name, key, budgets, cost, v_lap + 1)::backwave.candidate
                    FROM unnest(v_found)
                );
            END IF;
        END IF;
        WITH RECURSIVE hop (row_id, id, due_at, name, key, cost, due_keys, early_keys) AS (
            SELECT
                NULL::tid, NULL::bigint, NULL::bigint, NULL::text COLLATE "C",
                CASE wrapped WHEN 0 THEN coalesce(v_last, v_turn) ELSE '' END, NULL::jsonb,
                cardinality(v_heads), cardinality(early)
            UNION ALL
            SELECT
                head.*, due_keys + (head.due_at <= c.now)::integer,
                early_keys + (head.due_at > c.now)::integer
            FROM hop, LATERAL (
                SELECT ctid, id, due_at, name, limit_key, cost FROM backwave.live
                WHERE stage = 'ready' AND hold IS NULL AND queue = q.name AND priority = p_priority
                    AND budgets = p_budgets AND limit_key > hop.key AND {may_run}
                ORDER BY limit_key, {oldest_first} LIMIT 1
            ) head
            WHERE due_keys < p_count AND early_keys < 32
                AND (wrapped = 0 OR v_turn IS NULL OR limit_key <= v_turn)
        )
        SELECT
            array_agg(
                ROW(row_id, id, due_at, name, key, p_budgets, cost, v_lap + wrapped)::backwave.candidate
            ) FILTER (WHERE due_at <= c.now),
            array_agg(key) FILTER (WHERE due_at > c.now),
            max(key)
        INTO v_found, v_early, v_last FROM hop;
        v_heads := v_heads || v_found;
        early := early || v_early;
        IF cardinality(early) = 32 THEN
            jobs := v_heads
                || ROW(NULL, NULL, NULL, NULL, v_last, p_budgets, NULL, v_lap + wrapped)::backwave.candidate;
            RETURN;
        END IF;
        EXIT WHEN cardinality(v_heads) >= p_count;
    END LOOP;

    early := NULL;
    jobs := v_heads;
    v_depth := 1;
    v_deepest := cardinality(v_heads);
    -- Fewer keys than slots: go further into each, until the slots are filled or the keys run out.
    WHILE cardinality(jobs) < p_count AND v_deepest > 0 LOOP
        v_depth := v_depth + ceil((p_count - cardinality(jobs))::numeric / v_deepest);
        SELECT
            array_agg(ROW(
                j.row_id, j.id, j.due_at, j.name, h.key, p_budgets, j.cost, h.lap + j.round - 1
            )::backwave.candidate),
            count(*) FILTER (WHERE j.round = v_depth)
        INTO jobs, v_deepest
        FROM unnest(v_heads) h, LATERAL (
            SELECT *, row_number() OVER () AS round FROM (
                SELECT ctid AS row_id, id, due_at, name, cost FROM backwave.live
                WHERE stage = 'ready' AND hold IS NULL AND queue = q.name AND priority = p_priority
                    AND budgets = p_budgets AND limit_key = h.key AND h.key <> ''
                    AND (due_at, id) >= (h.due_at, h.id) AND due_at <= c.now AND {may_run}
                ORDER BY {oldest_first} LIMIT v_depth
            ) keyed
            UNION ALL
            SELECT row_id, id, due_at, name, cost, ordinality FROM unnest(CASE h.key
                WHEN '' THEN backwave.oldest_jobs(c, q.name, p_priority, p_budgets, true, v_depth)
            END) WITH ORDINALITY
        ) j;
    END LOOP;
END $$;
