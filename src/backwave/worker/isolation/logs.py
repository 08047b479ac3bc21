"""A child's log. It keeps the handlers that the app's import and lifespan set up, and sends
records to the worker for those that only the worker has."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from backwave.jobs.current import running
from backwave.jobs.log_filter import JobLogFilter
from backwave.store import forks

_SCALARS = frozenset({type(None), bool, int, float, str})


class LogSettings(NamedTuple):
    levels: dict[str, int]
    handled: dict[str, int]
    """For each logger that has handlers, the least level that one of them takes."""
    disabled_up_to: int


def log_settings() -> LogSettings:
    """In the worker."""
    known = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    loggers = [each for each in known if isinstance(each, logging.Logger)]
    return LogSettings(
        {each.name: each.level for each in loggers if each.level or each is logging.root},
        {each.name: min(x.level for x in _handlers(each)) for each in loggers if _handlers(each)},
        logging.root.manager.disable,
    )


def handle(logger: str, fields: dict[str, Any]) -> None:
    """In the worker. The record has passed the child's filters, and whatever watches loggers."""
    record = logging.makeLogRecord(fields)
    for handler in _handlers(logging.getLogger(logger)):
        if record.levelno >= handler.level:
            handler.handle(record)


def follow(settings: LogSettings, send: Callable[[str, dict[str, Any], bool], None]) -> None:
    """In a child. `send` takes the arguments of `handle`, and whether a job made the record."""
    logging.disable(settings.disabled_up_to)
    for handler in logging.root.handlers:
        handler.addFilter(JobLogFilter())
    for name, level in settings.levels.items():
        logging.getLogger(name).setLevel(level)
    for name, level in settings.handled.items():
        if not _handlers(logger := logging.getLogger(name)):
            logger.addHandler(_Forwarder(name, level, send))


def _handlers(logger: logging.Logger) -> list[logging.Handler]:
    return [each for each in logger.handlers if not isinstance(each, logging.NullHandler)]


class _Forwarder(logging.StreamHandler):  # type: ignore[type-arg]
    """A fork has no link to the worker, so it writes to its standard error."""

    def __init__(
        self, logger: str, level: int, send: Callable[[str, dict[str, Any], bool], None]
    ) -> None:
        super().__init__()
        self.setLevel(level)
        self._logger = logger
        self._send = send
        self._depth = forks.depth

    def handle(self, record: logging.LogRecord) -> bool:
        """With no lock, since a finalizer may log on the thread that reads the worker's reply."""
        if passed := self.filter(record):
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        if forks.depth != self._depth:
            super().emit(record)
            return
        try:
            self.format(record)  # Which fills in the message, and the text of a traceback.
            fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            plain = {name: _plain(value) for name, value in fields.items()}
            self._send(self._logger, plain, running.get(None) is not None)
        except Exception:
            self.handleError(record)


def _plain(value: object) -> object:
    if type(value) in _SCALARS:
        return value
    try:
        return msgspec.to_builtins(value, enc_hook=str)
    except Exception:
        return str(value)
