"""The guarantees, restated over the ledger. Of the product they use only its table of states."""
