"""The little that each driver has to add: whether a write would commit, and how to run one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from backwave.store.scripts import Rows


class SyncHandle(ABC):
    dialect: str
    advice: str
    """How to open a transaction on this kind of handle."""

    @abstractmethod
    def commits_by_itself(self) -> bool:
        """Not "is no transaction open?": several drivers begin one with the first statement."""

    @abstractmethod
    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        """With no values, `sql` goes to the database untouched."""


class AsyncHandle(ABC):
    dialect: str
    advice: str

    @abstractmethod
    async def commits_by_itself(self) -> bool: ...

    @abstractmethod
    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows: ...


def with_percent_marks(sql: str, values: Sequence[object]) -> tuple[str, Sequence[object] | None]:
    """The arguments of `execute` for a driver whose placeholder is `%s`."""
    return (sql.replace("?", "%s"), values) if values else (sql, None)
