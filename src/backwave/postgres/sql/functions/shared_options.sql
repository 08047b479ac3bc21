-- Until a worker has said otherwise, these are a store's defaults.
CREATE OR REPLACE FUNCTION backwave.shared_options() RETURNS backwave.store_options
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT o FROM backwave.store_options o),
        ROW(true, 64, true, 65536, 128, 1000, 1000)::backwave.store_options
    );
END $$;
