"""The contract that each database fulfils, and what both stores share above it."""
