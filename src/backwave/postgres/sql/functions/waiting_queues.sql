-- The queues that have a job which a claim could come to take, found by hopping from one to the next.
CREATE OR REPLACE FUNCTION backwave.waiting_queues() RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN to_json(ARRAY(
        WITH RECURSIVE found (name) AS (
            SELECT '' COLLATE "C"
            UNION ALL
            SELECT least(
                (SELECT min(queue) FROM backwave.live WHERE {is_plain} AND queue > found.name),
                (SELECT min(queue) FROM backwave.live WHERE {is_ranked} AND queue > found.name),
                (SELECT min(queue) FROM backwave.live WHERE stage = 'parked' AND queue > found.name),
                (SELECT min(queue) FROM backwave.live WHERE stage = 'last_chance' AND queue > found.name)
            )
            FROM found WHERE found.name IS NOT NULL
        )
        SELECT name FROM found WHERE name > ''
    ));
END $$;
