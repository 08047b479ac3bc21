ALTER TABLE backwave.live ADD COLUMN priority smallint NOT NULL DEFAULT 0;
