-- Deletes up to `p_limit` expired jobs of the state `p_name`, or lapsed 'keys', and returns how many.
-- Each is looked at once when it expires. Of those that had to stay, a call looks at the next
-- hundred, and at more only while that finds some to delete. So they add nothing to its cost.
CREATE OR REPLACE FUNCTION backwave.sweep(
    s backwave.stamp, p_name text, p_cutoffs jsonb, p_limit integer
) RETURNS integer
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_start CONSTANT bigint[] := '{-9223372036854775807,0}';
    v_end bigint[] := ARRAY[(p_cutoffs ->> p_name)::bigint, 9223372036854775807];
    v_place backwave.sweeps;
    v_revisiting boolean := true;
    v_size integer := 100;
    v_left integer := p_limit;
    v_after bigint[];
    v_until bigint[];
    v_seen integer;
    v_deleted integer;
    v_reached bigint[];
BEGIN
    IF NOT EXISTS (SELECT FROM backwave.sweeps WHERE name = p_name) THEN
        INSERT INTO backwave.sweeps VALUES (p_name, v_start, v_start) ON CONFLICT DO NOTHING;
    END IF;
    SELECT * INTO v_place FROM backwave.sweeps WHERE name = p_name FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN 0;  -- Another worker is at it.
    END IF;

    FOR step IN 1..8 LOOP
        v_size := least(v_size, v_left);
        v_after := CASE WHEN v_revisiting THEN v_place.revisited ELSE v_place.newest END;
        v_until := CASE WHEN v_revisiting THEN least(v_place.newest, v_end) ELSE v_end END;
        IF p_name = 'keys' THEN
            SELECT * INTO v_seen, v_deleted, v_reached
            FROM backwave.sweep_keys(v_after, v_until, v_size);
        ELSE
            SELECT * INTO v_seen, v_deleted, v_reached FROM backwave.sweep_jobs(
                s, p_name::backwave.job_state, p_cutoffs, v_after, v_until, v_size
            );
        END IF;
        v_left := v_left - v_deleted;
        IF v_revisiting THEN
            v_place.revisited := CASE WHEN v_seen < v_size THEN v_start ELSE v_reached END;
            v_revisiting := step < 4
                AND CASE WHEN v_seen < v_size THEN v_after <> v_start ELSE v_deleted > 0 END;
        ELSE
            v_place.newest := coalesce(v_reached, v_place.newest);
            EXIT WHEN v_seen < v_size;
        END IF;
        EXIT WHEN v_left = 0;
        v_size := CASE WHEN v_revisiting AND v_deleted = 0 THEN v_size ELSE v_left END;
    END LOOP;
    UPDATE backwave.sweeps SET newest = v_place.newest, revisited = v_place.revisited
    WHERE name = p_name AND (newest, revisited) <> (v_place.newest, v_place.revisited);
    RETURN p_limit - v_left;
END $$;
