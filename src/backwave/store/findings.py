"""The result of one of `doctor`'s checks."""

from collections.abc import Callable
from typing import Self, TypeAlias

from msgspec import Struct

from backwave.core.errors import BackwaveError


class Finding(Struct, frozen=True):
    """A problem is a finding that has a fix, which is empty if the message names it."""

    message: str
    fix: str | None = None

    @property
    def ok(self) -> bool:
        return self.fix is None

    @classmethod
    def of(cls, error: BackwaveError) -> Self:
        """An error's own sentence names its fix."""
        return cls(str(error), "")


Check: TypeAlias = Callable[[], list[Finding]]
