-- A public interface, as `add_job` is. Returns 'ok', 'duplicate' or 'finished'.
CREATE OR REPLACE FUNCTION backwave.send_signal(
    job_id bigint, name text, value anycompatible DEFAULT NULL::text
) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    o backwave.store_options := backwave.shared_options();
    v_sent text := backwave.signal(
        backwave.caller_stamp(o), job_id,
        backwave.checked_text(name, 'A signal''s name', 255) COLLATE "default",
        backwave.checked_json(
            coalesce(backwave.json_text(value, 'The value'), 'null'), 'The value', o.max_payload_bytes
        ),
        o.max_signals_per_job, true
    );
BEGIN
    IF v_sent = 'unknown' THEN
        RAISE foreign_key_violation USING MESSAGE = format(
            'There is no job %s. It may have been purged.', coalesce(job_id::text, 'NULL')
        );
    ELSIF v_sent = 'too_many' THEN
        RAISE program_limit_exceeded USING MESSAGE = format(
            'Job %s has %s signals, which is max_signals_per_job: send it fewer, or raise the bound.',
            job_id, o.max_signals_per_job
        );
    END IF;
    RETURN v_sent;
END $$;

REVOKE ALL ON FUNCTION backwave.send_signal FROM PUBLIC;
