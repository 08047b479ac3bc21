"""The I/O around the worker's state machine: threads, the event loop, signals and processes."""
