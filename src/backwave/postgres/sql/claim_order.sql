-- The order in which a queue's due jobs are claimed. The migrator puts the last line wherever a
-- function says {claim_order}. The indexes live_claimable and live_parked_by_key end in it.
priority DESC, due_at, id
