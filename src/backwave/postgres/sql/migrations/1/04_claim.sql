-- How many jobs a queue's limit and rate allow now, and when the rate next allows more.
-- The caller holds the queue's row lock, so the count is taken after every earlier claim's commit.
CREATE FUNCTION backwave.allowance(
    p_now bigint, q backwave.queues, OUT room bigint, OUT opens_at bigint
)
LANGUAGE plpgsql AS $$
DECLARE
    v_lapsed bigint;
BEGIN
    IF q.job_limit IS NOT NULL THEN
        SELECT q.job_limit - count(*) INTO room
        FROM backwave.live WHERE stage = 'leased' AND queue = q.name;
    END IF;
    IF q.rate IS NOT NULL THEN
        WITH lapsed AS (
            DELETE FROM backwave.starts WHERE queue = q.name AND at <= p_now - q.rate_per
            RETURNING jobs
        )
        SELECT coalesce(sum(jobs), 0) INTO v_lapsed FROM lapsed;
        IF v_lapsed > 0 THEN
            UPDATE backwave.queues SET rate_used = rate_used - v_lapsed WHERE name = q.name;
        END IF;
        room := least(room, q.rate - q.rate_used + v_lapsed);
        SELECT coalesce(min(at), p_now) + q.rate_per INTO opens_at
        FROM backwave.starts WHERE queue = q.name;
    END IF;
END $$;

CREATE FUNCTION backwave.count_starts(p_now bigint, p_queue text, p_jobs integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backwave.starts AS old VALUES (p_queue, p_now, p_jobs)
    ON CONFLICT (queue, at) DO UPDATE SET jobs = old.jobs + p_jobs;
    UPDATE backwave.queues SET rate_used = rate_used + p_jobs WHERE name = p_queue;
END $$;

CREATE FUNCTION backwave.running_by_key(p_queue text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT jsonb_object_agg(limit_key, jobs) FROM (
            SELECT limit_key, count(*) AS jobs FROM backwave.live
            WHERE stage = 'leased' AND queue = p_queue AND limit_key IS NOT NULL
            GROUP BY limit_key
        ) running
    );
END $$;

-- Chooses and locks jobs of a key-limited queue. A job whose key is saturated is parked, out of the
-- claim index, so that it is stepped over once and not by every claim. The heads of the parked keys
-- are merged back in. `again` says that the parking was cut short.
CREATE FUNCTION backwave.choose_by_key(
    p_now bigint, q backwave.queues, p_room integer, p_names text[], p_suspects boolean,
    OUT chosen tid[], OUT again boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_running jsonb := backwave.running_by_key(q.name);
    v_window integer := p_room;
    v_excess tid[];
    v_seen integer;
BEGIN
    FOR round IN 1..4 LOOP
        WITH RECURSIVE parked_keys (key) AS (
            (
                SELECT limit_key FROM backwave.live WHERE stage = 'parked' AND queue = q.name
                ORDER BY limit_key LIMIT 1
            )
            UNION ALL
            SELECT (
                SELECT limit_key FROM backwave.live
                WHERE stage = 'parked' AND queue = q.name AND limit_key > key
                ORDER BY limit_key LIMIT 1
            )
            FROM parked_keys WHERE key IS NOT NULL
        ), candidates AS (
            SELECT head.*, true AS parked FROM parked_keys, LATERAL (
                SELECT ctid AS row_id, id, due_at, limit_key FROM backwave.live
                WHERE stage = 'parked' AND queue = q.name AND limit_key = key AND due_at <= p_now
                    AND name = ANY (p_names) AND (p_suspects OR NOT suspect)
                ORDER BY due_at, id
                LIMIT least(p_room, greatest(0, q.key_limit - coalesce((v_running ->> key)::integer, 0)))
                FOR UPDATE SKIP LOCKED
            ) head
            UNION ALL
            SELECT head.*, false FROM (
                SELECT ctid, id, due_at, limit_key FROM backwave.live
                WHERE stage = 'ready' AND queue = q.name AND due_at <= p_now
                    AND name = ANY (p_names) AND (p_suspects OR NOT suspect)
                ORDER BY due_at, id LIMIT v_window
                FOR UPDATE SKIP LOCKED
            ) head
        ), ranked AS (
            SELECT *, limit_key IS NULL OR q.key_limit >= coalesce((v_running ->> limit_key)::integer, 0)
                + row_number() OVER (PARTITION BY limit_key ORDER BY due_at, id) AS allowed
            FROM candidates
        )
        SELECT
            coalesce((array_agg(row_id ORDER BY due_at, id) FILTER (WHERE allowed))[:p_room], '{}'),
            array_agg(row_id) FILTER (WHERE NOT allowed AND NOT parked),
            count(*) FILTER (WHERE NOT parked)
        INTO chosen, v_excess, v_seen
        FROM ranked;

        UPDATE backwave.live SET stage = 'parked' WHERE ctid = ANY (v_excess);
        -- A parked head counts for nothing here: it may be due later than a job beyond the window.
        again := v_excess IS NOT NULL AND v_seen = v_window
            AND v_seen - cardinality(v_excess) < p_room;
        EXIT WHEN NOT again;
        v_window := greatest(v_window, least(v_window * 8, 2000));
    END LOOP;
END $$;

-- Leases the locked rows, and returns the jobs by due time and then id. Payloads go apart from the
-- JSON, as escaping them would be most of a claim's work, with record separators between. A large one
-- is left empty, for the caller to select as a row, which copies it far fewer times.
CREATE FUNCTION backwave.lease(
    s backwave.stamp, p_queue text, p_rows tid[], p_worker text, p_number bigint, p_lease bigint,
    p_names text[], p_max_attempts integer[],
    OUT leases text, OUT payloads text, OUT last_due bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_queue text := ',' || to_json(p_queue) || ',';
    v_ids bigint[];
    v_keyed bigint[];
BEGIN
    WITH leased AS (
        UPDATE backwave.live SET
            stage = 'leased',
            attempt = attempt + 1,
            worker = p_worker,
            claim = p_number,
            lease_expires = s.now + p_lease,
            max_attempts = p_max_attempts[array_position(p_names, name)],
            started_at = s.now,
            history = backwave.logged(
                history, s.keep, ROW(s.now, 'leased', attempt + 1, NULL, NULL)::backwave.transition
            )
        WHERE ctid = ANY (p_rows)
        RETURNING id, due_at, attempt, failures, suspect, unique_key
    )
    SELECT
        string_agg(job.lease, ','),
        string_agg(CASE WHEN octet_length(payload) > 2000 THEN '' ELSE payload END, E'\x1e'),
        max(ARRAY[due_at, id]),
        array_agg(id),
        array_agg(id) FILTER (WHERE unique_key IS NOT NULL)
    INTO leases, payloads, last_due, v_ids, v_keyed
    FROM (SELECT * FROM leased ORDER BY due_at, id) l, LATERAL (
        -- Unlike `json_build_array`, `concat` does not look up each value's type for every row.
        SELECT payload, concat(
            '[', l.id, ',', l.attempt, ',', l.failures, ',', to_json(name), v_queue,
            '"",', enqueued_at, CASE WHEN l.suspect THEN ',true,' ELSE ',false,' END,
            CASE WHEN num_nonnulls(tags, context, trace, scheduled_for, parents) = 0
                THEN 'null' ELSE json_build_array(tags, context, trace, scheduled_for, parents)::text
            END, ']'
        ) AS lease
        FROM backwave.jobs WHERE id = l.id OFFSET 0
    ) job;

    IF v_keyed IS NOT NULL THEN
        PERFORM backwave.release_unique_key(name, unique_key, id)
        FROM backwave.jobs WHERE id = ANY (v_keyed) AND unique_until_started;
    END IF;
    PERFORM backwave.observe(s, v_ids);
END $$;

-- Leases up to `p_total` jobs from the queues in order. `p_suspects` is 'none', 'shared', 'probe' or
-- 'solo', as the worker's `Suspects` describes them. Returns its `Claimed`, as JSON, and after
-- that the jobs' payloads.
CREATE FUNCTION backwave.claim(
    s backwave.stamp, p_worker text, p_number bigint, p_lease bigint, p_total integer,
    p_queues text[], p_quotas integer[], p_cursor_dues bigint[], p_cursor_ids bigint[],
    p_names text[], p_max_attempts integer[], p_suspects text
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    q backwave.queues;
    v_rules backwave.queues[];
    v_ruled text[];
    v_queue text COLLATE "C";
    v_left integer := p_total;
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
    SELECT array_agg(rules), array_agg(name) INTO v_rules, v_ruled FROM (
        SELECT rules, name FROM backwave.queues rules
        WHERE name = ANY (p_queues) AND (paused OR num_nonnulls(job_limit, key_limit, rate) > 0)
        ORDER BY name FOR UPDATE
    ) locked;

    FOR i IN 1..cardinality(p_queues) LOOP
        EXIT WHEN v_left = 0;
        v_queue := p_queues[i];
        v_room := least(p_quotas[i], v_left);
        v_rows := '{}';
        v_cursor := NULL;
        q := v_rules[array_position(v_ruled, v_queue)];

        IF q.paused THEN
            v_room := 0;
        ELSIF q.name IS NOT NULL THEN
            SELECT * INTO v_allowed, v_opens_at FROM backwave.allowance(s.now, q);
            IF v_allowed < v_room THEN
                v_room := greatest(0, v_allowed);
                v_next_due := least(v_next_due, v_opens_at);
            END IF;
        END IF;

        IF v_room > 0 AND p_suspects IN ('probe', 'solo') THEN
            v_rows := ARRAY(
                SELECT ctid FROM backwave.live
                WHERE stage = 'last_chance' AND queue = v_queue AND due_at <= s.now
                    AND name = ANY (p_names)
                    AND (q.key_limit IS NULL OR limit_key IS NULL OR q.key_limit > coalesce(
                        ((SELECT backwave.running_by_key(v_queue)) ->> limit_key)::integer, 0
                    ))
                ORDER BY due_at, id LIMIT 1 FOR UPDATE SKIP LOCKED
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
                v_rows := ARRAY(
                    SELECT ctid FROM backwave.live
                    WHERE stage = 'ready' AND queue = v_queue AND due_at <= s.now
                        AND (due_at, id) > (p_cursor_dues[i], p_cursor_ids[i])
                        AND name = ANY (p_names) AND (v_suspects OR NOT suspect)
                    ORDER BY due_at, id LIMIT v_room FOR UPDATE SKIP LOCKED
                );
            END IF;
            IF cardinality(v_rows) < v_room THEN
                v_rows := ARRAY(
                    SELECT ctid FROM backwave.live
                    WHERE stage = 'ready' AND queue = v_queue AND due_at <= s.now
                        AND name = ANY (p_names) AND (v_suspects OR NOT suspect)
                    ORDER BY due_at, id LIMIT v_room FOR UPDATE SKIP LOCKED
                );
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

        IF v_taken < least(p_quotas[i], v_left) AND q.paused IS NOT TRUE THEN
            v_next_due := least(v_next_due, (
                SELECT due_at FROM backwave.live
                WHERE stage = 'ready' AND queue = v_queue AND due_at > s.now
                ORDER BY due_at LIMIT 1
            ));
            IF q.name IS NOT NULL AND NOT v_throttled THEN
                v_throttled := (
                    SELECT id FROM backwave.live
                    WHERE stage = 'ready' AND queue = v_queue AND due_at <= s.now
                        AND name = ANY (p_names)
                    ORDER BY due_at, id LIMIT 1
                ) IS NOT NULL OR (
                    SELECT id FROM backwave.live
                    WHERE stage = 'parked' AND queue = v_queue AND name = ANY (p_names)
                    ORDER BY limit_key, due_at, id LIMIT 1
                ) IS NOT NULL;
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

-- Releases what claims leased although their replies never reached the worker.
CREATE FUNCTION backwave.release_claims(s backwave.stamp, p_worker text, p_numbers bigint[])
RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN cardinality(backwave.put_back(s, ARRAY(
        SELECT id FROM backwave.live
        WHERE stage = 'leased' AND worker = p_worker AND claim = ANY (p_numbers)
            AND lease_expires > s.now
        FOR UPDATE SKIP LOCKED
    ), NULL, NULL, 'released', 0, NULL, NULL));
END $$;

-- Maps each of the jobs that has succeeded to [its wire name, its output].
CREATE FUNCTION backwave.outputs(p_ids bigint[]) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT coalesce(
            json_object_agg(id, json_build_array(name, output)) FILTER (WHERE state = 'succeeded'),
            '{}'
        )
        FROM backwave.finished WHERE id = ANY (p_ids)
    );
END $$;
