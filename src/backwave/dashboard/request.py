"""One request as the pages see it, whichever framework received it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode

from backwave.core.checks import check_choice
from backwave.core.errors import InvalidArguments

_WHOLE = re.compile(r"[0-9]{1,19}")


@dataclass(frozen=True)
class PageRequest:
    method: str
    root: str
    """The prefix under which the dashboard is mounted, with no slash at its end."""
    path: str
    host: str
    query: Mapping[str, str]
    form: Mapping[str, str]
    headers: Mapping[str, str]
    cookies: Mapping[str, str]
    operator: str = ""
    """Who sent it, for the record of actions."""

    @property
    def is_refresh(self) -> bool:
        """Whether an open page asked, rather than a person."""
        return "backwave-refresh" in self.headers or "hx-request" in self.headers  # As 0.1 asks.

    @property
    def shard(self) -> str | None:
        return self.text("shard")

    @property
    def here(self) -> str:
        """This page, as `absolute` and `back=` take it."""
        return address(self.path, **self.query)

    def link(self, path: str, /, **query: object) -> str:
        """Names travel in the query, where no proxy or browser takes `..` or `/` for a path.

        It stays on this request's shard, unless it names another.
        """
        path, _, given = path.partition("?")
        query = {**dict(parse_qsl(given, keep_blank_values=True)), **query}
        return self.absolute(address(path, **{**query, "shard": query.get("shard") or self.shard}))

    def absolute(self, address: str) -> str:
        return quote(self.root) + address

    def text(self, name: str) -> str | None:
        return self.query.get(name) or None

    def required(self, name: str) -> str:
        if (value := self.text(name)) is None:
            raise InvalidArguments(f"This address needs a value for {name!r}.")
        return value

    def number(self, name: str) -> int | None:
        return whole(self.query.get(name, ""), repr(name))

    def choice(self, name: str, choices: Mapping[str, object], default: str) -> str:
        check_choice(chosen := self.text(name) or default, repr(name), choices)
        return chosen


def address(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def whole(text: str, what: str) -> int | None:
    """None for a field that was left empty."""
    if not (text := text.strip()):
        return None
    if not _WHOLE.fullmatch(text):
        raise InvalidArguments(f"{what} must be a whole number, not {text!r:.40}.")
    return int(text)
