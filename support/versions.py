"""Run tests on other versions than those of the development environment.

    floors    the core tests on the oldest Python, with every dependency at its declared minimum
    newest    the core tests on the newest Python, Django and dependencies
    servers   the whole suite on the oldest and the newest PostgreSQL

Further arguments go to pytest, in place of those tests.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from support.processes import ROOT

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 15)
OLDEST_SERVER, NEWEST_SERVER = 13, 18

CORE = [
    # psycopg, and the worker on each store
    "tests/engine/test_attempts.py",
    "tests/engine/test_hints.py",
    "tests/engine/test_transactions.py",
    "tests/engine/test_workers.py",
    "tests/faults/test_shutdown.py::test_sigint_stops_uvicorn_and_the_worker_inside_it",
    # msgspec
    "tests/engine/test_values.py",
    "tests/properties/test_codec.py",
    # cronsim and tzdata
    "tests/orchestration/test_timetable.py",
    # typer and rich
    "tests/operate/test_commands.py",
    # The dashboard's extra
    "tests/dashboard/test_access.py",
    "tests/dashboard/test_pages.py",
    "tests/dashboard/test_proxies.py",
    "tests/dashboard/test_serving.py",
    # SQLAlchemy and Django
    "tests/frameworks/test_drivers.py",
    "tests/frameworks/test_django.py::test_djangos_test_runner_keeps_jobs_in_the_test_database",
    "tests/frameworks/test_django.py::test_migrate_flush_and_a_worker_with_child_processes",
    "tests/orchestration/test_plugin.py",
]
WHOLE_SUITE = ["-n", "4", "--ignore", "tests/extra"]
WITHOUT_DJANGO = ["-k", "not django"]  # Django itself refuses a server older than 14.

_VERSION = "import sys; print(*sys.version_info[:2])"


def on_pins(pins: str, version: tuple[int, int], arguments: list[str]) -> bool:
    """In a new environment that holds the package and `requirements/<pins>.txt`."""
    with _scratch() as folder:
        uv, python = [sys.executable, "-m", "uv", "--quiet"], folder / "venv/bin/python"
        base = _python(version, folder / "python")
        subprocess.run([*uv, "venv", "--python", base, folder / "venv"], check=True)
        packages = ["--requirement", f"requirements/{pins}.txt", "--editable", "."]
        subprocess.run([*uv, "pip", "install", "--python", python, *packages], cwd=ROOT, check=True)
        return _pytest(f"requirements/{pins}.txt", python, arguments, os.environ)


def on_server(major: int, arguments: list[str]) -> bool:
    with _scratch() as folder:
        binaries = from_conda_forge(f"postgresql={major}", folder / "postgresql")
        server = subprocess.check_output([binaries / "postgres", "--version"], text=True)
        environment = os.environ | {"BACKWAVE_TEST_PG_BIN": str(binaries)}
        environment.pop("BACKWAVE_TEST_DSN", None)
        name = f"PostgreSQL {server.split()[-1]}"
        return _pytest(name, Path(sys.executable), arguments, environment)


def _pytest(name: str, python: Path, arguments: list[str], environment: Mapping[str, str]) -> bool:
    name += f", {subprocess.check_output([python, '--version'], text=True).strip()}"
    print(f"== {name}", flush=True)
    done = subprocess.run([python, "-m", "pytest", *arguments], cwd=ROOT, env=environment)
    print(f"== {name}: {'FAILED' if done.returncode else 'passed'}", flush=True)
    return done.returncode == 0


@contextmanager
def _scratch() -> Iterator[Path]:
    """Open to others, because under root the server runs as `nobody`."""
    with tempfile.TemporaryDirectory(prefix="backwave-versions-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def from_conda_forge(package: str, prefix: Path, *options: str) -> Path:
    """Install it, and return the folder of its programs."""
    if not shutil.which("micromamba"):
        sys.exit(f"This needs micromamba on the PATH, to install {package}.")
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *options]
    subprocess.run([*create, "--channel", "conda-forge", package], check=True)
    return prefix / "bin"


def _python(version: tuple[int, int], prefix: Path) -> Path:
    """That version. Where micromamba is not there to install it, the machine's nearest."""
    if sys.version_info[:2] == version:
        return Path(sys.executable)
    number = ".".join(map(str, version))
    if shutil.which("micromamba"):
        return from_conda_forge(f"python={number}", prefix) / "python"
    print(f"With no micromamba to install Python {number}, the nearest one here stands in.")
    found = _installed_pythons()
    return found[min(found, key=lambda each: abs(each[1] - version[1]))]


def _installed_pythons() -> dict[tuple[int, ...], Path]:
    """Those on the PATH and pyenv's. One that does not run, such as a shim, is left out."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/3.*/bin")]
    found = {sys.version_info[:2]: Path(sys.executable)}
    for path in (path for folder in folders for path in folder.glob("python3.*")):
        if re.fullmatch(r"python3\.\d\d", path.name) and os.access(path, os.X_OK):
            asked = subprocess.run([path, "-c", _VERSION], capture_output=True, text=True)
            if asked.returncode == 0:
                found[tuple(map(int, asked.stdout.split()))] = path
    return {version: path for version, path in found.items() if version >= OLDEST_PYTHON}


def main(what: str = "", *arguments: str) -> int:
    pythons = {"floors": OLDEST_PYTHON, "newest": NEWEST_PYTHON}
    if what in pythons:
        passed = [on_pins(what, pythons[what], [*arguments] or ["-n", "3", *CORE])]
    elif what == "servers":
        chosen = [*arguments] or WHOLE_SUITE
        passed = [
            on_server(OLDEST_SERVER, [*WITHOUT_DJANGO, *chosen]),
            on_server(NEWEST_SERVER, chosen),
        ]
    else:
        sys.exit(__doc__)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
