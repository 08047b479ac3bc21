"""The limits of queues and the budgets: checking them, and keeping the store as code declares."""
