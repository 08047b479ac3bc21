"""A small shop with background jobs, and the dashboard over it."""
