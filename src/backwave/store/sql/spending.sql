-- A spend holds the running total, so the sum of a window is the difference of two rows.

-- name: spent
SELECT name, CAST(coalesce((
    SELECT total FROM backwave.spends WHERE queue = '' AND key = b.name ORDER BY at DESC LIMIT 1
) - (
    SELECT total - amount FROM backwave.spends
    WHERE queue = '' AND key = b.name AND at > :now - b.per ORDER BY at LIMIT 1
), 0) AS bigint)
FROM backwave.budgets b;

-- name: frees_at
-- When no more than `:allowed` will have been spent within the period. No row if that is so now.
WITH newest AS MATERIALIZED (
    SELECT total FROM backwave.spends WHERE queue = :queue AND key = :key ORDER BY at DESC LIMIT 1
)
SELECT at + :per FROM (
    SELECT at, total, amount FROM backwave.spends
    WHERE queue = :queue AND key = :key AND at > :now - :per
        AND total >= (SELECT total FROM newest) - :allowed
    ORDER BY at LIMIT 1
) lapsing
WHERE (SELECT total FROM newest) - total + amount > :allowed;
