"""A web dashboard over the monitor and the admin. It needs the extra `backwave[dashboard]`."""

from backwave.core.errors import ConfigurationError

try:
    from backwave.dashboard.asgi import Dashboard
except ModuleNotFoundError as _error:
    raise ConfigurationError(
        f"The dashboard needs {_error.name}: pip install 'backwave[dashboard]'."
    ) from None

__all__ = ["Dashboard"]
