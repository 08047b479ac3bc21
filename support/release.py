"""The last release's real wheel, to run beside today's code.

`python -m support.release MODULE [ARGUMENT]...` is `python -m MODULE` on that wheel. This module
must not import backwave, because a process can hold only one of the two.
"""

import compileall
import fcntl
import importlib
import runpy
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from support.processes import ROOT

COMMIT = "f8a6841"
SCHEMA_VERSION = 1

PYTHON_M = ("-m", "support.release")
"""In place of `-m` among Python's arguments."""

_CACHE = Path(sys.prefix) / "releases"


def unpacked(commit: str = COMMIT, cache: Path = _CACHE) -> Path:
    """The folder that holds the contents of that commit's wheel, which is built on first use."""
    folder = cache / commit
    cache.mkdir(exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test processes all arrive here at once.
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                with zipfile.ZipFile(_build(commit, Path(scratch))) as wheel:
                    wheel.extractall(contents := Path(scratch) / "contents")
                compileall.compile_dir(contents, quiet=1)
                contents.rename(folder)  # Last, so that a build that is killed leaves nothing.
    return folder


def activate() -> None:
    """Make `backwave` the release's in this process, or raise."""
    folder = unpacked()
    sys.path.insert(0, str(folder))
    # Every submodule is looked for in the package's own path, so this one check covers them all.
    found = list(importlib.import_module("backwave").__path__)
    if found != [str(folder / "backwave")]:
        raise RuntimeError(
            f"backwave was imported from {found[0]}, and not from the release in {folder}: "
            "call activate() before anything imports backwave."
        )


def _build(commit: str, scratch: Path) -> Path:
    git = ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        raise RuntimeError(
            f"The released commit {commit} is not in {ROOT}: work in a git clone with its "
            "history, which `git fetch --unshallow` completes."
        )
    subprocess.run([*git, "archive", "--output", scratch / "sources.zip", commit], check=True)
    with zipfile.ZipFile(scratch / "sources.zip") as archive:
        archive.extractall(sources := scratch / "sources")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", sources]
    if (done := subprocess.run(build, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"The wheel of {commit} did not build:\n{done.stdout}{done.stderr}")
    return next((sources / "dist").glob("*.whl"))


if __name__ == "__main__":
    activate()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
