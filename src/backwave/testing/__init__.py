"""Testing an app's jobs on a virtual clock, with no database and no worker process."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["EnqueuedCall", "Harness"]

if TYPE_CHECKING:
    from backwave.testing.harness import Harness
    from backwave.testing.ledger import EnqueuedCall
else:
    # Loaded on first use, since pytest imports this package for the plugin in every project.
    _MODULES = {"EnqueuedCall": "ledger", "Harness": "harness"}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
