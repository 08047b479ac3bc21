-- Only the workers of version 1 call this.
CREATE OR REPLACE FUNCTION backwave.due_schedules(p_now bigint, p_limit integer) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN backwave.due_added_schedules(p_now, p_limit, 1);
END $$;
