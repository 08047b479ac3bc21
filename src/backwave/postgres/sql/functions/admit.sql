-- Checks parents and takes keys. `verdicts` has, at each group's position, null if it may be
-- stored, -1 for an unknown parent, -2 for a cost that its budget can never cover, or else the id
-- of its key's holder. `earlier` is the ids of an earlier workflow with the same key. `repeated` is
-- the positions of the groups that must be tried again after the commit: the holder of their key may
-- start before it.
CREATE OR REPLACE FUNCTION backwave.admit(
    s backwave.stamp, p_groups backwave.job_group[], p_ids bigint[], p_workflow jsonb,
    p_patient boolean, OUT verdicts bigint[], OUT earlier bigint[], OUT repeated integer[]
)
LANGUAGE plpgsql AS $$
DECLARE
    r record;
    v_known bigint[];
    v_holder bigint[];
    v_lock_timeout text := current_setting('lock_timeout');
    v_outside bigint[] := ARRAY(
        SELECT DISTINCT parent FROM unnest(p_groups) g, unnest(g.parents) parent
        WHERE parent >= 0 ORDER BY parent
    );
BEGIN
    verdicts := array_fill(NULL::bigint, ARRAY[cardinality(p_ids)]);
    IF v_outside <> '{}' THEN
        v_known := backwave.pin_parents(v_outside);
        IF v_known <> v_outside THEN
            FOR r IN
                SELECT DISTINCT g.first FROM unnest(p_groups) g, unnest(g.parents) parent
                WHERE parent >= 0 AND NOT backwave.has(v_known, parent)
            LOOP
                verdicts[r.first] := -1;
            END LOOP;
        END IF;
    END IF;

    FOR r IN SELECT first, cost FROM unnest(p_groups) WHERE cost IS NOT NULL LOOP
        IF backwave.is_over_budget(r.cost) THEN
            verdicts[r.first] := -2;
        END IF;
    END LOOP;

    -- Callers who share this transaction must not wait for one caller's key.
    IF NOT p_patient THEN
        PERFORM set_config('lock_timeout', '10ms', true);
    END IF;
    IF p_workflow ->> 'key' IS NOT NULL THEN
        earlier := backwave.take_key_as_caller(
            s.now, 'workflow', p_workflow ->> 'name', p_workflow ->> 'key', p_ids,
            (p_workflow ->> 'key_expires_at')::bigint, p_ids
        );
    END IF;
    FOR r IN
        SELECT 'idempotency' AS scope, name, idempotency_key AS key, key_expires_at, first,
            false AS until_started
        FROM unnest(p_groups) WHERE idempotency_key IS NOT NULL AND earlier IS NULL
        UNION ALL
        SELECT 'unique', name, unique_key, NULL, first, unique_until_started
        FROM unnest(p_groups) WHERE unique_key IS NOT NULL AND earlier IS NULL
        UNION ALL
        SELECT 'debounce', name, debounce_key, NULL, first, false
        FROM unnest(p_groups) WHERE debounce_key IS NOT NULL
        ORDER BY scope, name, key, first
    LOOP
        CONTINUE WHEN verdicts[r.first] IS NOT NULL;
        IF r.scope = 'debounce' THEN
            verdicts[r.first] := backwave.debounce_as_caller(s.now, r.name, r.key, p_ids[r.first], p_ids);
            CONTINUE;
        END IF;
        v_holder := backwave.take_key_as_caller(
            s.now, r.scope, r.name, r.key, ARRAY[p_ids[r.first]], r.key_expires_at, p_ids
        );
        verdicts[r.first] := v_holder[1];
        IF p_patient AND r.until_started AND v_holder IS NOT NULL
            AND NOT backwave.has(p_ids, v_holder[1])
        THEN
            repeated := repeated || r.first;
        END IF;
    END LOOP;
    IF NOT p_patient THEN
        PERFORM set_config('lock_timeout', v_lock_timeout, true);
    END IF;

    -- Give back the keys of the jobs that will not be stored after all.
    IF earlier IS NULL AND array_remove(verdicts, NULL) <> '{}' THEN
        FOR r IN
            SELECT key.* FROM unnest(p_groups) g, LATERAL (VALUES
                ('idempotency', g.name, g.idempotency_key, ARRAY[p_ids[g.first]]),
                ('unique', g.name, g.unique_key, ARRAY[p_ids[g.first]])
            ) key (scope, name, key, ids)
            WHERE key.key IS NOT NULL AND (p_workflow IS NOT NULL OR (
                verdicts[g.first] IS NOT NULL
                AND g.idempotency_key IS NOT NULL AND g.unique_key IS NOT NULL
            ))
            UNION ALL
            SELECT 'workflow', p_workflow ->> 'name', p_workflow ->> 'key', p_ids
            WHERE p_workflow ->> 'key' IS NOT NULL
        LOOP
            DELETE FROM backwave.keys
            WHERE scope = r.scope AND name = r.name AND key = r.key AND job_ids = r.ids;
        END LOOP;
    END IF;
END $$;
