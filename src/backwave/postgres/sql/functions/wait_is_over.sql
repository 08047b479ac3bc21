-- Whether the signal of a wait has come, or the children of a gather have finished.
CREATE OR REPLACE FUNCTION backwave.wait_is_over(c backwave.checkpoints) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE c.kind
        WHEN 'receive' THEN EXISTS (
            SELECT FROM backwave.signals
            WHERE job_id = c.job_id AND name = c.key AND coalesce(at <= c.deadline, true)
        )
        -- The last child mostly ends last. Looking at it first saves stepping over the dead rows of
        -- all the others as each ends, which an old snapshot would make quadratic.
        WHEN 'gather' THEN coalesce((
            SELECT id FROM backwave.live WHERE id = (
                SELECT j.id FROM backwave.jobs j WHERE spawner = c.job_id AND gather = c.id
                ORDER BY j.id + 0 DESC LIMIT 1
            )
        ), (
            SELECT id FROM backwave.live WHERE spawner = c.job_id AND gather = c.id
            ORDER BY spawner, gather LIMIT 1
        )) IS NULL
        ELSE false
    END;
END $$;
