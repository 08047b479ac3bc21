"""Running handlers in child processes, which can be killed."""
