"""A backend for Django's Tasks API."""

from backwave.contrib.django.tasks.backend import TaskBackend

__all__ = ["TaskBackend"]
