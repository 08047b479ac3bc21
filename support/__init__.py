"""What the tests and the benchmarks share: a throwaway PostgreSQL, a TCP proxy, and waiting."""
