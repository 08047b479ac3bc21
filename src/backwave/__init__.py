"""Durable background jobs, kept in the database that the application already runs."""

# The public names are in `exports`, which loads on first use: pytest imports this package for its
# plugin in every project that has it installed, and that must load no database driver.

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backwave.exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        exports = import_module(f"{__name__}.exports")
        if name != "__all__" and name not in exports.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(exports, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
