-- Workers that lost one of several leases, until the others have ended too.
CREATE TABLE IF NOT EXISTS backwave_crashes (worker TEXT PRIMARY KEY) WITHOUT ROWID;

-- How far housekeeping has come through the expired jobs of a state, or through the lapsed keys.
-- Both places are JSON arrays that start with an instant.
CREATE TABLE IF NOT EXISTS backwave_sweeps (
    name TEXT PRIMARY KEY,
    newest TEXT NOT NULL,  -- Everything up to here has been looked at once.
    revisited TEXT NOT NULL  -- What was kept has been looked at again up to here.
) WITHOUT ROWID;
