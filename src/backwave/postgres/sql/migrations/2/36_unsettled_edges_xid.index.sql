CREATE INDEX IF NOT EXISTS unsettled_edges_xid ON backwave.unsettled_edges (xid, id);
