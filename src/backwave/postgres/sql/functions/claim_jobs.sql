-- Leases up to `p_total` jobs from the queues in order. `p_suspects` is 'none', 'shared', 'probe' or
-- 'solo', as the worker's `Suspects` describes them. Returns its `Claimed`, as JSON, and after
-- that the jobs' payloads. Any `p_outcomes` are written first.
CREATE OR REPLACE FUNCTION backwave.claim_jobs(
    s backwave.stamp, p_worker text, p_number bigint, p_lease bigint, p_total integer,
    p_queues text[], p_quotas integer[], p_cursor_dues bigint[], p_cursor_ids bigint[],
    p_names text[], p_max_attempts integer[], p_suspects text, p_knows_checkpoints boolean,
    p_outcomes jsonb
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    c backwave.claimer := ROW(s.now, p_names, p_suspects <> 'none', p_queues, p_knows_checkpoints);
    q backwave.queues;
    v_locked backwave.queues;
    v_rules backwave.queues[];
    v_ruled text[];
    v_queue text COLLATE "C";
    v_left integer := p_total;
    v_wanted integer;
    v_room integer;
    v_opens_at bigint;
    v_top smallint;  -- The highest priority of a queue's ranked jobs, or 0 if it has key rules.
    v_has_ranked boolean;
    v_has_last_chance boolean;
    v_rows tid[];
    v_taken integer;
    v_leases text[] := '{}';
    v_yields text[] := '{}';
    v_batch text;
    v_batch_payloads text;
    v_payloads text;
    v_start bigint[];
    v_cursor bigint[];
    v_next_due bigint;
    v_held boolean;
    v_holds_budgets boolean := false;
    v_again boolean := false;
    v_throttled boolean := false;
    v_last_chance boolean := false;
    allowed record;
    ranked record;
    batch record;
    written record;
    v_stale bigint[];
    v_freed boolean := false;
BEGIN
    IF p_outcomes IS NOT NULL THEN
        written := backwave.write_outcomes(s, p_worker, p_outcomes);
        v_stale := written.stale;
        v_freed := written.freed;
    END IF;
    SELECT array_agg(rules), array_agg(name) INTO v_rules, v_ruled FROM backwave.queues rules
    WHERE name = ANY (p_queues)
        AND (paused OR fair OR num_nonnulls(job_limit, key_limit, rate, key_rate) > 0);

    FOR i IN 1..cardinality(p_queues) LOOP
        EXIT WHEN v_left = 0;
        v_queue := p_queues[i];
        v_wanted := least(p_quotas[i], v_left);
        v_room := v_wanted;
        v_rows := '{}';
        v_taken := 0;
        v_cursor := NULL;
        q := v_rules[array_position(v_ruled, v_queue)];

        -- A look without the lock comes first, so that a queue which has nothing to give makes no
        -- claim wait for another.
        FOR look IN 1..2 LOOP
            EXIT WHEN q.name IS NULL;
            allowed := backwave.queue_room(s.now, q);
            v_room := CASE WHEN q.paused THEN 0 ELSE greatest(0, least(v_wanted, allowed.room)) END;
            IF allowed.room < v_wanted AND NOT q.paused THEN
                v_next_due := least(v_next_due, allowed.opens_at);
            END IF;
            EXIT WHEN look = 2 OR v_room = 0;
            v_room := 0;
            EXIT WHEN NOT backwave.has_work(c, q, v_wanted);
            v_locked := backwave.lock_queue(v_queue, v_holds_budgets);
            IF v_locked.name IS NULL THEN
                v_next_due := least(v_next_due, s.now + 100000);
                EXIT;
            END IF;
            q := v_locked;
        END LOOP;

        v_top := CASE WHEN num_nonnulls(q.key_limit, q.key_rate, nullif(q.fair, false)) > 0 THEN 0 END;
        SELECT
            coalesce(v_top, (
                SELECT priority FROM backwave.live WHERE {is_ranked} AND queue = v_queue
                ORDER BY priority DESC LIMIT 1
            )),
            (
                SELECT id FROM backwave.live WHERE stage = 'last_chance' AND queue = v_queue
                ORDER BY due_at LIMIT 1
            ) IS NOT NULL
        INTO v_top, v_has_last_chance;
        v_has_ranked := v_top IS NOT NULL;

        IF v_room > 0 AND v_has_last_chance AND p_suspects IN ('probe', 'solo') THEN
            SELECT * INTO v_rows, v_held, v_opens_at FROM backwave.last_chance_job(c, q, v_queue);
            v_throttled := v_throttled OR v_held;
            v_next_due := least(v_next_due, v_opens_at);
            v_last_chance := p_suspects = 'probe' AND v_rows <> '{}';
            EXIT WHEN v_last_chance;
            PERFORM backwave.charge(s.now, q, v_rows);
        END IF;

        -- Dead entries pile up at the head of the index while an old snapshot is open, and the
        -- cursor skips them. Only a scan from the head may conclude that there is no more.
        v_start := CASE WHEN p_cursor_ids[i] IS NULL OR q.name IS NOT NULL THEN {head}
            ELSE ARRAY[p_cursor_dues[i], p_cursor_ids[i]]
        END;
        IF v_room > 0 AND p_suspects <> 'solo' THEN
            IF coalesce(v_top < 0, true) THEN
                IF v_start <> {head} THEN
                    v_rows := backwave.plain_jobs(c, v_queue, v_room, v_start);
                END IF;
                IF cardinality(v_rows) < v_room THEN
                    v_rows := backwave.first_plain_jobs(c, v_queue, v_room);
                END IF;
            END IF;
            IF v_top <> 0 AND v_rows = '{}' THEN
                v_rows := backwave.jobs_of_priority(c, v_queue, v_top, v_room);
            END IF;
            -- One priority usually fills the claim. If not, the general way starts afresh.
            IF v_has_ranked AND cardinality(v_rows) < v_room THEN
                v_rows := '{}';
                ranked := backwave.take_ranked(
                    s, c, q, v_queue, v_room, v_start, p_worker, p_number, p_lease, p_max_attempts
                );
                v_taken := ranked.taken;
                v_batch := ranked.leases;
                v_batch_payloads := ranked.payloads;
                v_cursor := ranked.last_due;
                v_again := v_again OR ranked.again;
                v_holds_budgets := v_holds_budgets OR ranked.holds_budgets;
                v_throttled := v_throttled OR ranked.throttled;
                v_next_due := least(v_next_due, ranked.opens_at);
            END IF;
        END IF;

        IF v_rows <> '{}' THEN
            v_taken := cardinality(v_rows);
            batch := backwave.lease_jobs(
                s, v_queue, v_rows, p_worker, p_number, p_lease, p_names, p_max_attempts, NULL
            );
            v_batch := batch.leases;
            v_batch_payloads := batch.payloads;
            v_cursor := batch.last_due;
        END IF;
        IF v_taken > 0 THEN
            v_leases := v_leases || v_batch;
            v_payloads := coalesce(v_payloads || E'\x1e' || v_batch_payloads, v_batch_payloads);
            IF q.rate IS NOT NULL THEN
                PERFORM backwave.count_starts(s.now, v_queue, v_taken);
            END IF;
        END IF;
        v_yields := v_yields || json_build_array(
            v_taken, CASE WHEN q.fair IS NOT TRUE THEN v_cursor END
        )::text;
        EXIT WHEN p_suspects = 'solo' AND v_taken > 0;

        IF v_taken < v_wanted AND q.paused IS NOT TRUE THEN
            v_next_due := least(v_next_due, backwave.first_due(
                ROW(s.now, NULL, true, NULL, true), v_queue, s.now, {never}, v_has_ranked
            ));
            IF q.key_rate IS NOT NULL THEN
                v_next_due := least(v_next_due, (
                    SELECT opens_at FROM backwave.parked_keys
                    WHERE queue = v_queue AND opens_at > s.now ORDER BY opens_at LIMIT 1
                ));
            END IF;
            IF q.name IS NOT NULL AND NOT v_throttled THEN
                v_throttled := (
                    SELECT id FROM backwave.live
                    WHERE stage = 'parked' AND queue = v_queue AND name = ANY (p_names)
                    ORDER BY limit_key LIMIT 1
                ) IS NOT NULL
                    OR backwave.first_due(c, v_queue, {long_ago}, s.now, v_has_ranked) IS NOT NULL;
            END IF;
        END IF;
        v_left := v_left - v_taken;
    END LOOP;

    RETURN concat(
        '{"leases":[', array_to_string(v_leases, ','),
        '],"yields":[', array_to_string(v_yields, ','),
        '],"stale":[', array_to_string(v_stale, ','),
        '],"wait":', coalesce((v_next_due - s.now)::text, 'null'),
        ',"freed":', v_freed::text,
        ',"again":', v_again::text,
        ',"throttled":', v_throttled::text,
        ',"last_chance":', v_last_chance::text,
        ',"unsettled":', backwave.unsettled()::text, E'}\x1e', v_payloads
    );
END $$;
