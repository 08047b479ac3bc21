"""Which queues the entries of a policy stand for. In an entry, `*` matches any text."""

import re
from collections.abc import Iterable

_PARTS = re.compile(r"\\[\\*]|.", re.DOTALL)


def entry_of(regex: str) -> str:
    """The pattern that one of `QueuePatterns.regexes` stands for."""
    parts = re.findall(r"\.\*|\\.|.", regex.removeprefix("^").removesuffix(r"\Z"), re.DOTALL)
    return "".join(part if part in (r"\*", r"\\") else part[-1] for part in parts)


class QueueName(str):
    """An entry that names one queue, whatever characters it has."""


class QueuePatterns:
    """A queue belongs to the entry that spells its name, or else to the first that matches it."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.names: dict[str, str] = {}
        """The queues that are served whether or not they exist, each with its entry."""
        self._patterns: dict[str, re.Pattern[str]] = {}
        self._entries = entries = tuple(entries)
        for entry in entries:
            if "*" in entry and not isinstance(entry, QueueName):
                parts = _PARTS.findall(entry)
                if "*" in parts:
                    regex = "".join(".*" if part == "*" else re.escape(part[-1]) for part in parts)
                    self._patterns[entry] = re.compile(rf"^{regex}\Z", re.DOTALL)
                    if self._patterns[entry].match(entry):
                        continue
                else:
                    self.names.setdefault("".join(part[-1] for part in parts), entry)
            # A program from before patterns existed expects the queue with exactly this name.
            self.names[str(entry)] = entry

    @property
    def regexes(self) -> tuple[str, ...]:
        """In a form that both Python and PostgreSQL read."""
        return tuple(pattern.pattern for pattern in self._patterns.values())

    def entry_for(self, queue: str) -> str | None:
        if queue in self.names:
            return self.names[queue]
        if queue in self._patterns:
            return queue
        return next((entry for entry, each in self._patterns.items() if each.match(queue)), None)

    def resolve(self, existing: Iterable[str] = ()) -> dict[str, list[str]]:
        """The queues of each entry, in the entries' order."""
        queues: dict[str, list[str]] = {entry: [] for entry in self._entries}
        for queue in dict.fromkeys((*self.names, *existing)):
            if (entry := self.entry_for(queue)) is not None:
                queues[entry].append(queue)
        return queues
