-- Leases up to `p_total` jobs from the queues in order. `p_suspects` is 'none', 'shared', 'probe' or
-- 'solo', as the worker's `Suspects` describes them. Returns its `Claimed`, as JSON, and after
-- that the jobs' payloads.
CREATE OR REPLACE FUNCTION backwave.claim(
    s backwave.stamp, p_worker text, p_number bigint, p_lease bigint, p_total integer,
    p_queues text[], p_quotas integer[], p_cursor_dues bigint[], p_cursor_ids bigint[],
    p_names text[], p_max_attempts integer[], p_suspects text
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    q backwave.queues;
    v_locked backwave.queues;
    v_rules backwave.queues[];
    v_ruled text[];
    v_queue text COLLATE "C";
    v_left integer := p_total;
    v_wanted integer;
    v_room integer;
    v_allowed bigint;
    v_opens_at bigint;
    v_rows tid[];
    v_taken integer;
    v_leases text[] := '{}';
    v_yields text[] := '{}';
    v_batch text;
    v_batch_payloads text;
    v_payloads text;
    v_cursor bigint[];
    v_next_due bigint;
    v_more boolean;
    v_again boolean := false;
    v_throttled boolean := false;
    v_last_chance boolean := false;
    v_suspects boolean := p_suspects <> 'none';
BEGIN
    SELECT array_agg(rules), array_agg(name) INTO v_rules, v_ruled FROM backwave.queues rules
    WHERE name = ANY (p_queues) AND (paused OR num_nonnulls(job_limit, key_limit, rate) > 0);

    FOR i IN 1..cardinality(p_queues) LOOP
        EXIT WHEN v_left = 0;
        v_queue := p_queues[i];
        v_wanted := least(p_quotas[i], v_left);
        v_room := v_wanted;
        v_rows := '{}';
        v_cursor := NULL;
        q := v_rules[array_position(v_ruled, v_queue)];

        -- A look without the lock comes first, so that a queue which has nothing to give makes no
        -- claim wait for another.
        FOR look IN 1..2 LOOP
            EXIT WHEN q.name IS NULL;
            SELECT * INTO v_allowed, v_opens_at FROM backwave.queue_room(s.now, q);
            v_room := CASE WHEN q.paused THEN 0 ELSE greatest(0, least(v_wanted, v_allowed)) END;
            IF v_allowed < v_wanted AND NOT q.paused THEN
                v_next_due := least(v_next_due, v_opens_at);
            END IF;
            EXIT WHEN look = 2 OR v_room = 0;
            v_room := 0;
            EXIT WHEN NOT backwave.has_work(s.now, q, p_names);
            v_locked := backwave.lock_queue(v_queue);
            IF v_locked.name IS NULL THEN
                v_next_due := least(v_next_due, s.now + 100000);
                EXIT;
            END IF;
            q := v_locked;
        END LOOP;

        IF v_room > 0 AND p_suspects IN ('probe', 'solo') THEN
            v_rows := ARRAY(
                SELECT ctid FROM backwave.live
                WHERE stage = 'last_chance' AND queue = v_queue AND due_at <= s.now
                    AND name = ANY (p_names)
                    AND (q.key_limit IS NULL OR limit_key IS NULL OR q.key_limit > coalesce(
                        ((SELECT backwave.running_by_key(v_queue)) ->> limit_key)::integer, 0
                    ))
                ORDER BY {claim_order} LIMIT 1 FOR UPDATE SKIP LOCKED
            );
            v_last_chance := p_suspects = 'probe' AND v_rows <> '{}';
            EXIT WHEN v_last_chance;
        END IF;

        IF v_room = 0 OR p_suspects = 'solo' THEN
            NULL;
        ELSIF q.key_limit IS NOT NULL THEN
            SELECT * INTO v_rows, v_more
            FROM backwave.choose_by_key(s.now, q, v_room, p_names, v_suspects);
            v_again := v_again OR v_more;
        ELSE
            -- Dead entries pile up at the head of the index while an old snapshot is open, and the
            -- cursor skips them. Only a scan from the head may conclude that there is no more.
            IF p_cursor_ids[i] IS NOT NULL AND q.name IS NULL THEN
                v_rows := backwave.ready_jobs(
                    s.now, v_queue, v_room, p_names, v_suspects, p_cursor_dues[i], p_cursor_ids[i]
                );
            END IF;
            IF cardinality(v_rows) < v_room THEN
                v_rows := backwave.ready_jobs(s.now, v_queue, v_room, p_names, v_suspects, NULL, NULL);
            END IF;
        END IF;

        v_taken := cardinality(v_rows);
        IF v_taken > 0 THEN
            SELECT * INTO v_batch, v_batch_payloads, v_cursor
            FROM backwave.lease(
                s, v_queue, v_rows, p_worker, p_number, p_lease, p_names, p_max_attempts
            );
            v_leases := v_leases || v_batch;
            v_payloads := coalesce(v_payloads || E'\x1e' || v_batch_payloads, v_batch_payloads);
            IF q.rate IS NOT NULL THEN
                PERFORM backwave.count_starts(s.now, v_queue, v_taken);
            END IF;
        END IF;
        v_yields := v_yields || json_build_array(v_taken, v_cursor)::text;
        EXIT WHEN p_suspects = 'solo' AND v_taken > 0;

        IF v_taken < v_wanted AND q.paused IS NOT TRUE THEN
            v_next_due := least(
                v_next_due, backwave.first_due(v_queue, s.now, 4611686018427387904, NULL)
            );
            IF q.name IS NOT NULL AND NOT v_throttled THEN
                v_throttled := (
                    SELECT id FROM backwave.live
                    WHERE stage = 'parked' AND queue = v_queue AND name = ANY (p_names)
                    ORDER BY limit_key LIMIT 1
                ) IS NOT NULL
                    OR backwave.first_due(v_queue, -4611686018427387904, s.now, p_names) IS NOT NULL;
            END IF;
        END IF;
        v_left := v_left - v_taken;
    END LOOP;

    RETURN concat(
        '{"leases":[', array_to_string(v_leases, ','),
        '],"yields":[', array_to_string(v_yields, ','),
        '],"wait":', coalesce((v_next_due - s.now)::text, 'null'),
        ',"again":', v_again::text,
        ',"throttled":', v_throttled::text,
        ',"last_chance":', v_last_chance::text,
        ',"unsettled":', backwave.unsettled()::text, E'}\x1e', v_payloads
    );
END $$;
