-- The sets of budgets whose next job of this priority can be paid for, each with its `budget_room`.
-- Their budgets are locked, and `locked` says if any is. A set that plainly must wait takes no lock,
-- and none of its jobs is read.
CREATE OR REPLACE FUNCTION backwave.affordable_sets(
    c backwave.claimer, p_queue text, p_priority smallint,
    OUT rooms jsonb, OUT throttled boolean, OUT opens_at bigint, OUT locked boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_set text;
    v_next backwave.candidate;
    v_reserved jsonb;
    budget record;
BEGIN
    rooms := '{"": {}}';
    throttled := false;
    locked := false;
    FOREACH v_set IN ARRAY (backwave.budget_sets(p_queue, p_priority))[2:] LOOP
        v_next := backwave.next_job(c, p_queue, p_priority, v_set);
        CONTINUE WHEN v_next.id IS NULL;
        budget := backwave.budget_room(c.now, v_next.cost, NULL);
        -- One that can never be paid for goes on, to be set aside.
        IF budget.fits OR backwave.is_over_budget(v_next.cost) THEN
            v_reserved := backwave.reserved(c, p_priority, v_next);
            IF NOT backwave.lock_budgets(ARRAY(SELECT jsonb_object_keys(v_next.cost))) THEN
                throttled := true;
                opens_at := least(opens_at, c.now + 100000);
                CONTINUE;
            END IF;
            locked := true;
            budget := backwave.budget_room(c.now, v_next.cost, v_reserved);
            IF budget.fits OR backwave.is_over_budget(v_next.cost) THEN
                rooms := rooms || jsonb_build_object(v_set, budget.room);
                CONTINUE;
            END IF;
        END IF;
        throttled := true;
        opens_at := least(opens_at, budget.opens_at);
    END LOOP;
END $$;
