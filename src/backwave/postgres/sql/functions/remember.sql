CREATE OR REPLACE FUNCTION backwave.remember(p_name text, p_value text) RETURNS text
LANGUAGE sql AS $$
    SELECT set_config({memory_name}, p_value, false)
$$;
