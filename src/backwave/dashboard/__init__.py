"""A web dashboard over the monitor and the admin. It needs the package's `dashboard` extra."""

from backwave.core.errors import ConfigurationError

try:
    from backwave.dashboard.asgi import Dashboard
except ModuleNotFoundError as _error:
    raise ConfigurationError(
        f"The dashboard needs {_error.name}. Install backwave again with its `dashboard` extra: "
        "in its source folder, run pip install '.[dashboard]'."
    ) from None

__all__ = ["Dashboard"]
