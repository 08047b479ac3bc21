"""A listed job whose arguments or output are large. Each is read when it is first asked for."""

import enum
import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from backwave.core.errors import NotFound
from backwave.core.views import JobInfo
from backwave.jobs.app_context import AppContext
from backwave.monitor import showing
from backwave.store.reader import Reader
from backwave.store.reader_rows import JobRow
from backwave.store.rows import LISTED_LENGTH

_STORED_AS = {"arguments": "payload", "output": "output"}


def job(row: JobRow, app_context: AppContext, reader: Reader) -> JobInfo:
    """From a row whose payload and output may have been cut."""
    cut = {
        field: start
        for field, column in _STORED_AS.items()
        if len(start := getattr(row, column) or "") > LISTED_LENGTH
    }
    rest = replace(row, **{_STORED_AS[field]: "null" for field in cut})
    if not cut:
        return showing.job(rest, app_context)

    @functools.cache
    def whole() -> JobInfo:
        for found in reader.jobs([row.id], whole=True):
            return showing.job(found, app_context)
        raise NotFound(
            f"Job {row.id} was purged after it was listed, so its {' and '.join(cut)} cannot be "
            "read: list with whole=True to have them at once."
        )

    unread: dict[str, Any] = {field: _unread(whole, field, start) for field, start in cut.items()}
    return ListedJob(**asdict(showing.job(rest, app_context)) | unread)


def start_of_arguments(job: JobInfo) -> str | None:
    """The start of their JSON, if the list has not read them."""
    stored = asdict(job)["arguments"]
    return stored.start if isinstance(stored, _Unread) else None


class _Unread(enum.Enum):
    """It is an enum because msgspec, which passes over a property, encodes one as its value."""

    start: str
    read: Callable[[], Any]

    def __getattr__(self, name: str) -> Any:
        if name != "_value_":
            raise AttributeError(name)
        return self.read()

    def __repr__(self) -> str:
        return "<read on first use>"


def _unread(whole: Callable[[], JobInfo], field: str, start: str) -> _Unread:
    unread = object.__new__(_Unread)
    unread.start, unread.read = start, lambda: getattr(whole(), field)
    return unread


def _on_first_use(field: str) -> Any:
    def read(job: JobInfo) -> Any:
        stored = vars(JobInfo)[field].__get__(job)
        return stored.read() if isinstance(stored, _Unread) else stored

    return property(read)


class ListedJob(JobInfo, frozen=True):
    """It compares, copies and pickles as the `JobInfo` that it stands for."""

    arguments = _on_first_use("arguments")
    output = _on_first_use("output")

    def __eq__(self, other: object) -> bool:
        return self._whole() == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> Any:
        return self._whole().__reduce__()

    def _whole(self) -> JobInfo:
        return JobInfo(**{field: getattr(self, field) for field in self.__struct_fields__})
