"""What a fair queue stores of its rounds, for each priority and set of budgets."""

from typing import NamedTuple

_MOST_EXTENSIONS = 3


class Round(NamedTuple):
    """The lap and the key of the last job claimed, and how far the round goes.

    New keys that sort last could keep a round going for ever. So `end` is the last key that waited
    when the round passed its previous end, and a round that has done that too often is closed.
    """

    lap: int
    key: str
    end: str = ""
    extensions: int = 0

    @property
    def is_closed(self) -> bool:
        return self.extensions == _MOST_EXTENSIONS
