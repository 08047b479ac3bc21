-- Keeps the groups at these positions of a request for `settle_repeats`. A workflow is kept whole.
CREATE OR REPLACE FUNCTION backwave.keep_repeats(
    s backwave.stamp, p_request jsonb, p_positions integer[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_queues text[];
BEGIN
    WITH repeated AS MATERIALIZED (
        SELECT g FROM jsonb_array_elements(p_request -> 'runs') g
        WHERE (g ->> 'first')::integer = ANY (p_positions)
        LIMIT CASE WHEN p_request ? 'workflow' THEN 1 END
    ), kept AS (
        INSERT INTO backwave.repeats (name, key, request)
        SELECT g ->> 'name', g ->> 'unique_key', CASE
            WHEN p_request ? 'workflow' THEN p_request - 'patient'
            ELSE '{"size": 1, "guarded": true, "linked": true}'::jsonb
                || jsonb_build_object('runs', jsonb_build_array(g || '{"first": 1}'))
        END
        FROM repeated
    )
    SELECT array_agg(DISTINCT g ->> 'queue') INTO v_queues FROM repeated;
    PERFORM backwave.hint(s, v_queues);
END $$;
