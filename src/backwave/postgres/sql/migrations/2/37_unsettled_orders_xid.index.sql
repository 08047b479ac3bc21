CREATE INDEX IF NOT EXISTS unsettled_orders_xid ON backwave.unsettled_orders (xid, id);
