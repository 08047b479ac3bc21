-- Returns null if the key is now ours, or else its holder's ids. The holder is read without a lock,
-- so a duplicate's open transaction never delays the holder's outcome. `p_fresh` are the ids of this
-- call, whose jobs are not inserted yet.
CREATE OR REPLACE FUNCTION backwave.take_key(
    p_now bigint, p_scope text, p_name text, p_key text, p_ids bigint[], p_expires_at bigint,
    p_fresh bigint[]
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    holder backwave.keys;
BEGIN
    LOOP
        INSERT INTO backwave.keys VALUES (p_scope, p_name, p_key, p_ids, p_expires_at)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN NULL;
        END IF;
        SELECT * INTO holder FROM backwave.keys
        WHERE scope = p_scope AND name = p_name AND key = p_key;
        CONTINUE WHEN NOT FOUND;
        IF coalesce(holder.expires_at > p_now, true)
            OR backwave.has(p_fresh, holder.job_ids[1])
            OR EXISTS (SELECT FROM backwave.live WHERE id = ANY (holder.job_ids))
        THEN
            RETURN holder.job_ids;
        END IF;
        DELETE FROM backwave.keys
        WHERE scope = p_scope AND name = p_name AND key = p_key AND job_ids = holder.job_ids;
    END LOOP;
END $$;
