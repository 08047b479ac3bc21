"""Isolated jobs, beside Celery's prefork pool and `multiprocessing.Pool`."""
