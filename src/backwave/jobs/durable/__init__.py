"""What lets a job go on where it was: checkpoints, waits, signals and children."""
