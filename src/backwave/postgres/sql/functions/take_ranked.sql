-- Leases up to `p_count` jobs of a queue that has key rules or ranked jobs, one priority at a time.
-- `again` says that it stopped early to stay bounded. The other results are as `claim_jobs` has them.
CREATE OR REPLACE FUNCTION backwave.take_ranked(
    s backwave.stamp, c backwave.claimer, q backwave.queues, p_queue text, p_count integer,
    p_cursor bigint[], p_worker text, p_number bigint, p_lease bigint, p_max_attempts integer[],
    OUT taken integer, OUT leases text, OUT payloads text, OUT last_due bigint[],
    OUT again boolean, OUT throttled boolean, OUT opens_at bigint, OUT holds_budgets boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_keyed boolean := q.key_limit IS NOT NULL OR q.key_rate IS NOT NULL;
    -- Counted once. If an outcome freed a key halfway, a job could pass one that had been held back.
    v_running jsonb := CASE WHEN q.key_limit IS NOT NULL THEN backwave.running_by_key(p_queue) END;
    v_started text[];  -- The keys of the jobs just leased, which `v_running` still lacks.
    v_visited text[];
    v_turns jsonb := q.turns;
    v_priority smallint := 101;
    v_rounds integer := 0;
    v_woke boolean := false;
    v_window integer;
    v_sets text[];
    v_jobs backwave.candidate[];
    v_seen integer;
    v_cut boolean := false;
    v_progressed boolean := false;
    v_rows tid[];
    paid record;
    fair record;
    sifted record;
    batch record;
BEGIN
    taken := 0;
    again := false;
    throttled := false;
    holds_budgets := false;
    IF v_keyed THEN
        v_rows := backwave.unheld_jobs(c, q, p_count, v_running);
        IF v_rows = '{}' THEN
            RETURN;
        ELSIF v_rows IS NULL OR backwave.lock_ready(v_rows) <> ARRAY(SELECT unnest(v_rows) ORDER BY 1) THEN
            SELECT * INTO v_woke, again, v_visited, v_rows FROM backwave.unpark(c, q, p_count, v_running);
        END IF;
        IF v_rows IS NOT NULL THEN
            IF q.key_rate IS NOT NULL THEN
                PERFORM backwave.charge(c.now, q, v_rows);
                again := true;
            END IF;
            batch := backwave.lease_jobs(
                s, p_queue, v_rows, p_worker, p_number, p_lease, c.names, p_max_attempts, NULL
            );
            IF v_woke THEN
                PERFORM backwave.drop_empty_keys(p_queue, v_visited);
            END IF;
            taken := cardinality(v_rows);
            leases := batch.leases;
            payloads := batch.payloads;
            last_due := batch.last_due;
            RETURN;
        END IF;
        v_visited := CASE WHEN again THEN v_visited END;
    END IF;
    IF q.fair AND (
        SELECT due_at FROM backwave.live WHERE hold = 'early' AND queue = p_queue ORDER BY due_at LIMIT 1
    ) <= c.now THEN
        UPDATE backwave.live SET hold = NULL WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM backwave.live WHERE hold = 'early' AND queue = p_queue AND due_at <= c.now
            ORDER BY due_at LIMIT 2000 FOR UPDATE SKIP LOCKED
        ));
        GET DIAGNOSTICS v_seen = ROW_COUNT;
        again := again OR v_seen = 2000;
    END IF;

    <<priorities>>
    WHILE taken < p_count LOOP
        v_priority := backwave.next_priority(p_queue, v_priority);
        EXIT WHEN v_priority IS NULL;
        v_window := p_count - taken;
        LOOP
            paid := backwave.affordable_sets(c, p_queue, v_priority);
            throttled := throttled OR paid.throttled;
            holds_budgets := holds_budgets OR paid.locked;
            opens_at := least(opens_at, paid.opens_at);
            v_sets := CASE paid.rooms WHEN '{"": {}}' THEN '{""}' END;
            IF v_sets IS NULL THEN
                v_sets := ARRAY(SELECT jsonb_object_keys(paid.rooms));
            END IF;
            IF q.fair THEN
                fair := backwave.fair_jobs(c, q, v_priority, v_sets, v_window);
                v_jobs := fair.jobs;
                v_seen := fair.seen;
                v_cut := fair.cut;
                v_progressed := v_progressed OR fair.put_away;
            ELSE
                v_jobs := '{}';
                IF v_priority = 0 AND p_cursor <> {head} THEN
                    v_jobs := backwave.jobs_in_order(c, p_queue, v_priority, v_sets, v_window, p_cursor);
                END IF;
                IF cardinality(v_jobs) < v_window THEN
                    v_jobs := backwave.jobs_in_order(c, p_queue, v_priority, v_sets, v_window, {head});
                END IF;
                v_seen := cardinality(v_jobs);
            END IF;
            EXIT WHEN v_seen = 0;

            IF v_started <> '{}' THEN
                SELECT coalesce(v_running, '{}') || jsonb_object_agg(key, jobs) INTO v_running FROM (
                    SELECT key, count(*) + coalesce((v_running ->> key)::integer, 0) AS jobs
                    FROM unnest(v_started) key GROUP BY key
                ) counts;
            END IF;
            sifted := backwave.sift(
                c.now, q, v_priority, v_jobs, paid.rooms, p_count - taken, v_running, v_visited
            );
            v_rows := sifted.chosen;
            v_started := CASE WHEN q.key_limit IS NOT NULL THEN sifted.keys END;
            v_progressed := v_progressed OR sifted.set_aside;
            v_woke := v_woke OR sifted.set_aside AND q.key_rate IS NOT NULL;
            IF sifted.turns <> '{}' THEN
                q.turns := q.turns || jsonb_build_object(
                    v_priority::text, coalesce(q.turns -> v_priority::text, '{}') || sifted.turns
                );
            END IF;
            IF v_rows <> '{}' THEN
                IF q.key_rate IS NOT NULL OR cardinality(v_sets) > 1 THEN
                    PERFORM backwave.charge(c.now, q, v_rows);
                END IF;
                batch := backwave.lease_jobs(
                    s, p_queue, v_rows, p_worker, p_number, p_lease, c.names, p_max_attempts,
                    CASE WHEN q.fair THEN (
                        SELECT jsonb_object_agg(id, ordinality) FROM unnest(v_jobs) WITH ORDINALITY
                        WHERE id IS NOT NULL
                    ) END
                );
                taken := taken + cardinality(v_rows);
                leases := concat_ws(',', leases, batch.leases);
                payloads := concat_ws(E'\x1e', payloads, batch.payloads);
                last_due := greatest(last_due, batch.last_due);
            END IF;
            throttled := throttled OR sifted.unpaid;
            EXIT WHEN taken = p_count OR NOT (v_seen = v_window OR sifted.unpaid OR v_cut);
            EXIT WHEN NOT (sifted.set_aside OR v_cut OR v_rows <> '{}' OR cardinality(v_jobs) < v_seen);
            -- No lower priority may start before the rest of this one has been seen.
            v_rounds := v_rounds + 1;
            IF v_cut OR v_rounds = 4 THEN
                IF v_progressed OR taken > 0 THEN
                    again := true;
                ELSE  -- All that it met is locked, perhaps for as long as a caller's transaction.
                    throttled := true;
                    opens_at := least(opens_at, c.now + 100000);
                END IF;
                EXIT priorities;
            END IF;
            v_window := greatest(v_window, least(v_window * 8, 2000));
        END LOOP;
    END LOOP;

    IF q.turns <> v_turns THEN
        UPDATE backwave.queues SET turns = q.turns WHERE name = p_queue;
    END IF;
    -- Jobs that came back may all have been set aside, with others behind them. And the next claim is
    -- the one to find out when the rates of the keys that are parked will open.
    again := again OR v_woke AND CASE taken WHEN 0 THEN NOT throttled ELSE q.key_rate IS NOT NULL END;
END $$;
