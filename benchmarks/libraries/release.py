"""The last release of backwave, from its real wheel, used exactly as today's code is."""

from support import release

release.activate()

from benchmarks.libraries.backwave import Subject  # noqa: E402

__all__ = ["Subject"]
