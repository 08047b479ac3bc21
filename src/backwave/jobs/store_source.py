"""An app's store, which is either passed in or built on first use."""

import threading
from collections.abc import Callable

from backwave.core.errors import ConfigurationError
from backwave.store.base import Store
from backwave.store.forks import reset_after_fork


class StoreSource:
    def __init__(self, given: Store | Callable[[], Store]) -> None:
        self.store = given if isinstance(given, Store) else None
        """None until it has been built."""
        self._given = given
        self._lock = threading.RLock()
        reset_after_fork(self)

    def build(self) -> Store:
        with self._lock:
            if self.store is None:
                store = self._given() if callable(self._given) else self._given
                if not isinstance(store, Store):
                    raise ConfigurationError(
                        f"The function given to App returned {type(store).__name__}: "
                        "make it return a PostgresStore or a SQLiteStore."
                    )
                self.store = store
            return self.store

    def close(self) -> None:
        """Close the store if it was built here. The caller closes one that was passed in."""
        if self.store is not None and self.store is not self._given:
            self.store.close()

    def after_fork(self) -> None:
        self._lock = threading.RLock()
