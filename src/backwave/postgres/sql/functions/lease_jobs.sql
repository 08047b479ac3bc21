-- Leases the locked rows, and returns the jobs in claim order, or by `p_places`, which maps their
-- ids to numbers. Payloads go apart from the JSON, as escaping them would be most of a claim's work,
-- with record separators between. A large one is left empty, for the caller to select as a row, which
-- copies it far fewer times.
CREATE OR REPLACE FUNCTION backwave.lease_jobs(
    s backwave.stamp, p_queue text, p_rows tid[], p_worker text, p_number bigint, p_lease bigint,
    p_names text[], p_max_attempts integer[], p_places jsonb,
    OUT leases text, OUT payloads text, OUT last_due bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_queue text := ',' || to_json(p_queue) || ',"",';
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
        RETURNING id, priority, budgets, due_at, attempt, failures, suspect, unique_key
    )
    SELECT
        string_agg(job.lease, ','),
        string_agg(CASE WHEN octet_length(payload) > 2000 THEN '' ELSE payload END, E'\x1e'),
        max(ARRAY[due_at, id]) FILTER (WHERE priority = 0 AND budgets = ''),
        array_agg(id),
        array_agg(id) FILTER (WHERE unique_key IS NOT NULL)
    INTO leases, payloads, last_due, v_ids, v_keyed
    FROM (
        SELECT * FROM leased
        ORDER BY CASE WHEN p_places IS NOT NULL THEN (p_places -> id::text)::integer END, {claim_order}
    ) l, LATERAL (
        -- Unlike `json_build_array`, `concat` does not look up each value's type for every row.
        SELECT payload, concat(
            '[', l.id, ',', l.attempt, ',', l.failures, ',', to_json(name), v_queue, enqueued_at,
            CASE
                WHEN num_nonnulls(tags, context, trace, scheduled_for, parents) > 0 THEN concat(
                    ',', l.suspect::text, ',', json_build_array(tags, context, trace, scheduled_for, parents), ']'
                )
                WHEN l.suspect THEN ',true,null]'
                ELSE ',false,null]'
            END
        ) AS lease
        FROM backwave.jobs WHERE id = l.id OFFSET 0
    ) job;

    IF v_keyed IS NOT NULL THEN
        PERFORM backwave.release_unique_key(name, unique_key, id)
        FROM backwave.jobs WHERE id = ANY (v_keyed) AND unique_until_started;
    END IF;
    PERFORM backwave.observe(s, v_ids);
END $$;
