-- Maps each of a cost's budgets to [what is left of it after `p_reserved`, its whole amount].
-- `fits` says whether that covers the cost, and `opens_at` when it will, if time alone decides.
CREATE OR REPLACE FUNCTION backwave.budget_room(
    p_now bigint, p_cost jsonb, p_reserved jsonb,
    OUT room jsonb, OUT fits boolean, OUT opens_at bigint
)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT
        coalesce(jsonb_object_agg(name, ARRAY[u.room - kept, amount]), '{}'),
        coalesce(bool_and(u.room - kept >= need), true),
        max(u.opens_at)
    INTO room, fits, opens_at
    FROM (
        SELECT
            name, amount, per, (p_cost ->> name)::bigint AS need,
            least(coalesce((p_reserved ->> name)::numeric, 0), amount)::bigint AS kept
        FROM backwave.budgets
        WHERE name = ANY (ARRAY(SELECT jsonb_object_keys(p_cost))) AND amount IS NOT NULL
    ) b, backwave.unspent(p_now, '', name, amount, per, least(need + kept, amount)) u;
END $$;
