"""Noticing changes to the project's Python files. It needs the package's `reload` extra."""

import logging
import os
import site
import sys
import sysconfig
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from backwave.core.errors import ConfigurationError
from backwave.core.phrases import harmless
from backwave.platforms import WATCHES_TREES
from backwave.worker.background_log import logger

try:
    import watchfiles
except ModuleNotFoundError as _error:
    raise ConfigurationError(
        f"--reload needs {_error.name}. Install it, or backwave with its `reload` extra."
    ) from None

_Events = Generator[set[Any], None, None]

_NOT_SOURCES = {"__pycache__", "node_modules", "site-packages"}
_LOOK_MS = 10
_LONGEST_LOOK_MS = 100
"""A log or a SQLite file in the folder may change without a pause."""


def project_folders() -> list[Path]:
    """The current folder, and those on `sys.path` that hold no installed packages."""
    own = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    packages = [*site.getsitepackages(), site.getusersitepackages()]
    # On Windows, the first of those is the whole environment.
    installed = [Path(each).resolve() for each in (*own, *packages)]
    python = Path(sys.base_prefix).resolve()
    folders = {Path.cwd().resolve()} | {
        folder
        for folder in (Path(entry).resolve() for entry in sys.path)
        if folder.is_dir()
        and python not in (folder, folder.parent if folder.name == "DLLs" else None)
        and not any(map(folder.is_relative_to, installed))
    }
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


class SourceWatcher:
    """It watches from the moment that it is made."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [folder.resolve() for folder in folders]
        self.changed: set[Path] = set()
        # It logs each change of any file, which might be the log itself.
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        self._events = self._watch()

    def look(self) -> bool:
        """Add to `changed`, in a moment. True if a file has changed since the last look."""
        events = self._read()
        added = [path for change, path in events if change == watchfiles.Change.added]
        new_folders = [path for path in added if os.path.isdir(path)]
        if new_folders and not WATCHES_TREES:
            wider = self._watch()  # Before the other ends, so that no change falls between.
            events += self._read()
            self.close()
            self._events = wider
        found = {path for _, path in events if path.suffix == ".py"}
        # What was in a folder before it was watched has no event of its own.
        found |= {file for new in new_folders for each in _walk(new) for file in _sources_in(each)}
        self.changed |= found
        return bool(found)

    def forget(self) -> None:
        """Drop their bytecode: Python misses a second save within a second, of the same size."""
        while self.changed:
            with suppress(OSError):
                os.remove(cache_from_source(self.changed.pop()))

    def close(self) -> None:
        self._events.close()

    def _read(self) -> list[tuple[watchfiles.Change, Path]]:
        try:
            events = [(change, Path(name)) for change, name in next(self._events)]
        except (OSError, RuntimeError) as error:  # As for a file whose name is not UTF-8.
            logger.warning("A change may have gone unnoticed: %s", harmless(str(error)))
            self._events = self._watch()
            return []
        return [(change, path) for change, path in events if self._is_in_project(path)]

    def _watch(self, tries: int = 3) -> _Events:
        trees = (each for folder in self.folders for each in _walk(folder))
        events = watchfiles.watch(
            *(self.folders if WATCHES_TREES else trees),
            recursive=WATCHES_TREES,
            watch_filter=None,
            step=_LOOK_MS,
            rust_timeout=_LOOK_MS,
            debounce=_LONGEST_LOOK_MS,
            yield_on_timeout=True,
        )
        try:
            return _with_first(next(events), events)  # Only now does it begin to watch.
        except (OSError, RuntimeError) as error:
            if isinstance(error, FileNotFoundError) and tries > 1:  # A folder has just gone.
                return self._watch(tries - 1)
            raise ConfigurationError(
                f"Cannot watch {', '.join(map(str, self.folders))} ({error}): name the folders of "
                "the code with --reload-dir, or set WATCHFILES_FORCE_POLLING=1."
            ) from None

    def _is_in_project(self, path: Path) -> bool:
        within = (path.relative_to(each) for each in self.folders if path.is_relative_to(each))
        return any(all(map(_may_hold_sources, each.parts)) for each in within)


def _with_first(first: set[Any], rest: _Events) -> _Events:
    yield first
    yield from rest


def _walk(root: Path) -> Iterator[Path]:
    for folder, inner, _ in os.walk(root):
        inner[:] = filter(_may_hold_sources, inner)
        yield Path(folder)


def _sources_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [file for file in folder.glob("*.py") if _may_hold_sources(file.name)]
    return []


def _may_hold_sources(name: str) -> bool:
    """watchfiles takes no name that is not UTF-8, and no module has one."""
    return name.isprintable() and not name.startswith(".") and name not in _NOT_SOURCES
