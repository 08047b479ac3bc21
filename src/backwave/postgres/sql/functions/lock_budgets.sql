-- Takes the turn of these budgets. False if another transaction keeps one, as for `lock_queue`.
CREATE OR REPLACE FUNCTION backwave.lock_budgets(p_names text[]) RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = 100
AS $$
BEGIN
    IF (SELECT count(*) FROM backwave.budgets WHERE name = ANY (p_names)) > (
        SELECT count(*) FROM (
            SELECT FROM backwave.budgets WHERE name = ANY (p_names) FOR UPDATE SKIP LOCKED
        ) locked
    ) THEN
        BEGIN
            PERFORM FROM backwave.budgets WHERE name = ANY (p_names) ORDER BY name FOR UPDATE;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            RETURN false;
        END;
    END IF;
    RETURN true;
END $$;
