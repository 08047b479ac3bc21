CREATE OR REPLACE FUNCTION backwave.unsettled() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM backwave.unsettled_edges)
        OR EXISTS (SELECT FROM backwave.unsettled_orders)
        OR EXISTS (SELECT FROM backwave.repeats)
        OR EXISTS (SELECT FROM backwave.unsettled_waits);
END $$;
