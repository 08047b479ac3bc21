"""Run the tests on the oldest and the newest PostgreSQL that we claim, and on the newest Python.

Arguments go to pytest, in place of the whole suite.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.processes import ROOT

POSTGRESQL = (13, 18)
WHOLE_SUITE = ["-n", "4", "--ignore", "tests/extra"]

_VERSION = "import sys; print(*sys.version_info[:3])"


@contextmanager
def _scratch() -> Iterator[Path]:
    """Open to others, because under root the server runs as `nobody`."""
    with tempfile.TemporaryDirectory(prefix="backwave-versions-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def _pytest(python: Path | str, arguments: list[str], **added: object) -> bool:
    environment = {name: value for name, value in os.environ.items() if name != "BACKWAVE_TEST_DSN"}
    environment |= {name: str(value) for name, value in added.items()}
    command = [python, "-m", "pytest", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def on_postgresql(major: int, arguments: list[str]) -> tuple[str, bool]:
    with _scratch() as folder:
        prefix = folder / "postgresql"
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
        subprocess.run([*create, "--channel", "conda-forge", f"postgresql={major}"], check=True)
        name = subprocess.check_output([prefix / "bin/postgres", "--version"], text=True)
        name = f"PostgreSQL {name.split()[-1]}"
        print(f"== {name}", flush=True)
        return name, _pytest(sys.executable, arguments, BACKWAVE_TEST_PG_BIN=prefix / "bin")


def newest_python() -> tuple[tuple[int, ...], Path]:
    """Among those on the PATH and pyenv's. One that does not run, such as a shim, is left out."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/3.*/bin")]
    found = [(tuple(sys.version_info[:3]), Path(sys.executable))]
    for path in (path for folder in folders for path in folder.glob("python3.*")):
        if re.fullmatch(r"python3\.\d\d", path.name) and os.access(path, os.X_OK):
            asked = subprocess.run([path, "-c", _VERSION], capture_output=True, text=True)
            if asked.returncode == 0:
                found.append((tuple(map(int, asked.stdout.split())), path))
    return max(found)


def on_newest_python(arguments: list[str]) -> tuple[str, bool]:
    version, python = newest_python()
    name = f"Python {'.'.join(map(str, version))}"
    print(f"== {name}", flush=True)
    with _scratch() as folder:
        venv = folder / "venv"
        make = ["make", f"PYTHON={python}", f"VENV={venv}", f"{venv}/.dev"]
        subprocess.run(make, cwd=ROOT, check=True)
        return name, _pytest(venv / "bin/python", arguments)


def main(arguments: list[str]) -> int:
    if not shutil.which("micromamba"):
        print("This needs micromamba on the PATH, to install PostgreSQL.", file=sys.stderr)
        return 1
    results = [on_postgresql(major, arguments) for major in POSTGRESQL]
    results.append(on_newest_python(arguments))
    for name, passed in results:
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return int(not all(passed for _, passed in results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or WHOLE_SUITE))
