CREATE OR REPLACE FUNCTION backwave.refuse(p_message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = p_message;
END $$;
