"""Checkpoints, signals and children, beside DBOS where it has the same."""
