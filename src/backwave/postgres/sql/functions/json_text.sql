-- Any other type is refused unread: its cast could be the caller's code, run with the owner's rights.
CREATE OR REPLACE FUNCTION backwave.json_text(p_value anyelement, p_what text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF pg_typeof(p_value) <> ALL ('{text,varchar,json,jsonb}'::regtype[]) THEN
        PERFORM backwave.refuse(format(
            '%s must be text, json or jsonb, not %s: put to_json() around it.',
            p_what, pg_typeof(p_value)
        ));
    END IF;
    RETURN p_value::text;
END $$;
