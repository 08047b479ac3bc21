CREATE OR REPLACE FUNCTION backwave.retire(p_worker text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.workers WHERE id = p_worker;
END $$;
