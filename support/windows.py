"""Run tests on Python for Windows, under Wine, against the built wheel.

Wine comes from apt if it is missing, and Python from conda-forge. PostgreSQL stays on Linux. All
that is set up is kept in the development environment's `windows` folder.

Arguments go to pytest, in place of the usual tests.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.postgres import NO_DURABILITY, server
from support.processes import ROOT
from support.versions import from_conda_forge

PYTHON = "3.11"  # From 3.12 on, `platform` makes a call that ends the process under Wine 8.
TESTS = [
    "tests/engine/test_attempts.py",
    "tests/engine/test_hints.py",
    "tests/engine/test_leases.py",
    "tests/engine/test_transactions.py",
    # psycopg's own async connection refuses Windows' default event loop.
    "--deselect=tests/engine/test_transactions.py::test_an_async_connection_carries_jobs_too",
    "tests/engine/test_workers.py",
    "tests/orchestration/test_harness.py",
    "tests/operate/test_commands.py",
    "tests/dashboard/test_pages.py",
    "tests/isolation/test_kills.py::test_a_timeout_kills_all_that_the_handler_started_and_shows_where_it_hung",
    "tests/isolation/test_kills.py::test_a_memory_limit_fails_the_job_that_grows_and_none_that_comes_after_a_leak",
    "tests/isolation/test_kills.py::test_a_cancel_tells_the_handler_and_kills_one_that_goes_on",
    "tests/isolation/test_django.py::test_the_orm_transactions_and_tasks_work_in_a_child",
    "tests/faults/test_connections.py::test_frozen_connections_are_replaced_and_the_listener_too",
    "tests/faults/test_reload.py",
    "tests/windows",
]

_HOME = Path(sys.prefix) / "windows"
_BASE, _VENV = _HOME / "python", _HOME / "venv"
_DEBIAN_PACKAGES = ["wine", "wine64", "wine64-preloader", "binutils"]
_PACKAGES = [
    *("aiosqlite", "asyncpg", "django", "httpx", "psutil", "psycopg2-binary"),
    *("django-tasks", "pytest", "pytest-timeout", "sqlalchemy[asyncio]"),
]
_ENVIRONMENT = {
    "WINEPREFIX": str(_HOME / "wine"),
    "WINEPATH": f"Z:{_BASE / 'Library/bin'}".replace("/", "\\"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",  # No offer of Mono, Gecko or a debugger.
    "LC_ALL": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "",  # Or each process would compile every dependency again.
}


def wine(*command: object, check: bool = True, **environment: str) -> int:
    """Run a Windows program. Its output goes through a pipe, as Wine cannot write to every file."""
    with subprocess.Popen(
        ["wine", *map(str, command)],
        cwd=ROOT,
        env=os.environ | _ENVIRONMENT | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        try:
            while output := process.stdout.read1():
                sys.stdout.buffer.write(output)
                sys.stdout.flush()
        except BaseException:
            process.kill()
            raise
    if check and process.returncode:
        sys.exit(f"{command[0]} ended with status {process.returncode}.")
    return process.returncode


def _install_wine() -> None:
    if shutil.which("wine") and shutil.which("ld"):
        return
    if not shutil.which("apt-get"):
        sys.exit("This needs 64-bit Wine and GNU ld on the PATH.")
    apt = ["sudo"] * (os.geteuid() != 0) + [
        "env",
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "-qq",
    ]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--no-install-recommends", *_DEBIAN_PACKAGES], check=True)


def _install_python() -> None:
    """In a virtual environment, whose python.exe starts processes in a way of its own."""
    if (ready := _HOME / f"ready-{PYTHON}").exists():
        return
    shutil.rmtree(_HOME, ignore_errors=True)
    from_conda_forge(f"python={PYTHON}", _BASE, "--platform", "win-64")
    wine("winecfg", "-v", "win10")
    _add_missing_library()
    wine(_BASE / "python.exe", "-m", "venv", _VENV)
    ready.touch()


def _add_missing_library() -> None:
    """Wheels written in Rust get random bytes from a library that Debian 12's Wine 8 lacks."""
    library = _HOME / "wine/drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        (exports := _HOME / "exports.def").write_text(
            "EXPORTS ProcessPrng = advapi32.SystemFunction036"
        )
        subprocess.run(
            ["ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, exports], check=True
        )


def _install_packages() -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    with tempfile.TemporaryDirectory(prefix="backwave-windows-") as folder:
        target = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON]
        target += ["--target", _VENV / "Lib/site-packages", "--constraint", "requirements/dev.txt"]
        wanted = ["--requirement", "pyproject.toml", "--all-extras", *_PACKAGES]
        subprocess.run([*uv, "pip", "install", *target, *wanted], cwd=ROOT, check=True)
        subprocess.run([*uv, "build", "--wheel", "--out-dir", folder], cwd=ROOT, check=True)
        # Only pip on Windows makes backwave.exe.
        pip = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--force-reinstall"]
        wine(_VENV / "Scripts/python.exe", *pip, *Path(folder).glob("*.whl"))


@contextmanager
def _ending_wine() -> Iterator[None]:
    """End every program of our own Wine folder, and no other."""
    try:
        yield
    finally:
        subprocess.run(["wineserver", "--kill"], env=os.environ | _ENVIRONMENT)


def main(*arguments: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that Wine is ended too.
    _install_wine()
    with _ending_wine(), server(NO_DURABILITY) as dsn:
        _install_python()
        _install_packages()
        pytest = [_VENV / "Scripts/python.exe", "-m", "pytest", *(arguments or TESTS)]
        return wine(*pytest, check=False, BACKWAVE_TEST_DSN=dsn)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
