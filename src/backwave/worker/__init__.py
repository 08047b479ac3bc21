"""The shell around the worker machine: threads, the event loop, signals and processes."""
