"""Real producers, workers and servers under faults, audited by a ledger of their own."""
