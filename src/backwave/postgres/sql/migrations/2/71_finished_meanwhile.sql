-- An outcome of version 1 told the children only of a parent that was flagged, which none is any more.
-- This is for those that were still under way. Dropping an index has waited for them.
INSERT INTO backwave.unsettled_edges (parent, child)
SELECT parent, child FROM backwave.edges
WHERE NOT met AND child IN (SELECT id FROM backwave.live WHERE stage = 'awaiting_parents')
    AND NOT EXISTS (SELECT FROM backwave.live WHERE id = parent);
