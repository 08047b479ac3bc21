-- The JSON without white space, which has a meaning in a stored payload. What Python could not read
-- back is refused. It never passes through jsonb, which would rewrite numbers and refuse \u0000.
CREATE OR REPLACE FUNCTION backwave.checked_json(p_json text, p_what text, p_max_bytes integer)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_masked text COLLATE "C";
    v_compact text COLLATE "C";
    v_outside text COLLATE "C";
BEGIN
    -- Past this, white space cannot be what makes it large.
    IF octet_length(p_json) <= p_max_bytes + 16777216 THEN
        PERFORM p_json::json;
        -- With these two escapes out of the way, every quote starts or ends a string.
        v_masked := replace(replace(p_json COLLATE "C", E'\\\\', chr(1)), E'\\"', chr(2));
        SELECT
            string_agg(CASE WHEN mod(n, 2) = 1 THEN translate(part, E' \t\n\r', '') ELSE part END, '"'),
            string_agg(part, '') FILTER (WHERE mod(n, 2) = 1)
        INTO v_compact, v_outside
        FROM unnest(string_to_array(v_masked, '"')) WITH ORDINALITY parts (part, n);
        v_compact := replace(replace(v_compact, chr(1), E'\\\\'), chr(2), E'\\"');
    END IF;
    IF v_compact IS NULL OR length(convert_to(v_compact, 'UTF8')) > p_max_bytes THEN
        RAISE program_limit_exceeded USING MESSAGE = format(
            '%s is over %s bytes as JSON: pass a reference to the data.', p_what, p_max_bytes
        );
    END IF;

    IF v_masked ~* E'\\\\ud[89a-f]' AND regexp_replace(
        v_masked, E'\\\\ud[89ab]..\\\\ud[c-f]', '', 'gi'
    ) ~* E'\\\\ud[89a-f]' THEN
        PERFORM backwave.refuse(p_what || ' holds a lone surrogate, which cannot be stored: remove it.');
    END IF;
    IF length(v_outside) - length(translate(v_outside, '[{', '')) > 64 THEN
        PERFORM backwave.refuse(p_what || ' is nested more than 64 deep.') FROM (
            SELECT sum(CASE WHEN mark IN ('[', '{') THEN 1 ELSE -1 END) OVER (ROWS UNBOUNDED PRECEDING)
            FROM unnest(string_to_array(v_outside, NULL)) mark WHERE mark IN ('[', '{', ']', '}')
        ) depths (depth) WHERE depth > 64;
    END IF;
    IF v_outside ~ '[0-9][eE]|[0-9]{200}' THEN
        PERFORM backwave.refuse(p_what || ' holds a number too large for a float: pass it as a string.')
        FROM regexp_matches(v_outside, '[0-9][-+.0-9eE]*', 'g') number
        WHERE number[1]::numeric > 1.797693134862315799e308;
    END IF;
    RETURN v_compact;
END $$;
