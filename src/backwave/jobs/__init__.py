"""Declaring jobs, enqueueing them, and what a running one can see and do."""
