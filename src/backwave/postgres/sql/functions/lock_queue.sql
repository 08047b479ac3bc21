-- Takes a limited queue's turn, and returns its row. Null if another transaction keeps the row: the
-- claim then goes on to its other queues. The short wait also breaks any deadlock between claims.
CREATE OR REPLACE FUNCTION backwave.lock_queue(p_queue text, p_holds_budgets boolean)
RETURNS backwave.queues
LANGUAGE plpgsql
SET lock_timeout = 100
AS $$
DECLARE
    q backwave.queues;
BEGIN
    SELECT * INTO q FROM backwave.queues WHERE name = p_queue FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        IF p_holds_budgets THEN  -- The row's holder may well be waiting for one of them.
            PERFORM set_config('lock_timeout', '5ms', true);
        END IF;
        BEGIN
            SELECT * INTO q FROM backwave.queues WHERE name = p_queue FOR UPDATE;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            RETURN NULL;
        END;
    END IF;
    RETURN q;
END $$;
