-- The finished jobs of some kinds in a window of ids, in no order, so that a LIMIT stops it early.
SELECT job.id FROM (
    SELECT name, queue, state FROM backwave.totals WHERE {kinds}
    UNION
    SELECT name, queue, state FROM backwave.tallies WHERE {kinds}
) k, LATERAL (
    SELECT id FROM backwave.finished
    WHERE name = k.name AND queue = k.queue AND state = k.state
        AND id + 0 >= :floor AND id + 0 < :before
    ORDER BY id + 0 DESC
) job
