"""backwave's benchmarks: `make bench` runs __main__.py, and `make soak` runs soak.py."""
