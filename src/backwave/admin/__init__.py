"""Changing queues and jobs by hand."""

from backwave.admin.api import Admin
from backwave.core.views import BulkResult

__all__ = ["Admin", "BulkResult"]
