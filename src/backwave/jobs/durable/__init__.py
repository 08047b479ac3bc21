"""Checkpoints, waits, signals and children, which let a job resume where it stopped."""
