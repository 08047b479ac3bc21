"""backwave in a Django project: add `"backwave.contrib.django"` to `INSTALLED_APPS`."""

from typing import TYPE_CHECKING

from backwave.app import App
from backwave.contrib.django import project
from backwave.contrib.django.stores import store

__all__ = ["app", "store"]

if TYPE_CHECKING:
    app: App
    """The project's `App`: the one in its `jobs` modules, or else one on the default database."""
else:

    def __getattr__(name: str) -> App:
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return project.the_app()
