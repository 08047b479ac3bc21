-- The finished jobs of some kinds in a window of ids, in no order, so that a LIMIT stops it early.
SELECT id FROM (SELECT name, queue, state FROM backwave.totals WHERE {kinds}) k
CROSS JOIN backwave.finished j INDEXED BY backwave.finished_listing
WHERE j.name = k.name AND j.queue = k.queue AND j.state = k.state AND id >= :floor AND id < :before
