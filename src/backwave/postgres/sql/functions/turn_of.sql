-- Where a fair queue's rounds stand for one priority and set of budgets. A set whose budget held it
-- back goes on from its own key, at most one lap behind the others. `key` is null if the round is closed.
CREATE OR REPLACE FUNCTION backwave.turn_of(
    p_turns jsonb, p_priority smallint, p_budgets text, OUT lap bigint, OUT key text
)
LANGUAGE plpgsql AS $$
DECLARE
    v_own jsonb := p_turns -> p_priority::text -> p_budgets;
BEGIN
    IF (p_turns -> p_priority::text) - p_budgets <> '{}' THEN
        SELECT (value ->> 0)::bigint, value ->> 1 INTO lap, key
        FROM jsonb_each(p_turns -> p_priority::text)
        ORDER BY 1 DESC, (value ->> 1) COLLATE "C" DESC LIMIT 1;
    END IF;
    IF v_own IS NOT NULL THEN
        lap := greatest((v_own ->> 0)::bigint, lap - 1);
        key := v_own ->> 1;
    END IF;
    lap := coalesce(lap, 0);
    key := CASE WHEN (v_own ->> 3)::integer = {most_extensions} THEN NULL ELSE coalesce(key, '') END;
END $$;
