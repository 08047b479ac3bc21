"""Run the tests on the oldest PostgreSQL that we claim, then on the newest with the newest Python.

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

OLDEST, NEWEST = 13, 18
THIS_PYTHON = (tuple(sys.version_info[:3]), Path(sys.executable))
WHOLE_SUITE = ["-n", "4", "--ignore", "tests/extra"]
WITHOUT_DJANGO = ["-k", "not django"]  # Django itself refuses a server older than 14.

_VERSION = "import sys; print(*sys.version_info[:3])"


@contextmanager
def _scratch() -> Iterator[Path]:
    """Open to others, because under root the server runs as `nobody`."""
    with tempfile.TemporaryDirectory(prefix="backwave-versions-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def run_on(
    major: int, version: tuple[int, ...], python: Path, arguments: list[str]
) -> tuple[str, bool]:
    with _scratch() as folder:
        prefix = folder / "postgresql"
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
        subprocess.run([*create, "--channel", "conda-forge", f"postgresql={major}"], check=True)
        if python != Path(sys.executable):
            venv = folder / "venv"
            make = ["make", f"PYTHON={python}", f"VENV={venv}", f"{venv}/.dev"]
            subprocess.run(make, cwd=ROOT, check=True)
            python = venv / "bin/python"
        server = subprocess.check_output([prefix / "bin/postgres", "--version"], text=True)
        name = f"PostgreSQL {server.split()[-1]}, Python {'.'.join(map(str, version))}"
        print(f"== {name}", flush=True)
        environment = os.environ | {"BACKWAVE_TEST_PG_BIN": str(prefix / "bin")}
        environment.pop("BACKWAVE_TEST_DSN", None)
        done = subprocess.run([python, "-m", "pytest", *arguments], cwd=ROOT, env=environment)
        return name, done.returncode == 0


def newest_python() -> tuple[tuple[int, ...], Path]:
    """Among those on the PATH and pyenv's. One that does not run, such as a shim, is left out."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/3.*/bin")]
    found = [THIS_PYTHON]
    for path in (path for folder in folders for path in folder.glob("python3.*")):
        if re.fullmatch(r"python3\.\d\d", path.name) and os.access(path, os.X_OK):
            asked = subprocess.run([path, "-c", _VERSION], capture_output=True, text=True)
            if asked.returncode == 0:
                found.append((tuple(map(int, asked.stdout.split())), path))
    return max(found)


def main(arguments: list[str]) -> int:
    if not shutil.which("micromamba"):
        print("This needs micromamba on the PATH, to install PostgreSQL.", file=sys.stderr)
        return 1
    results = [
        run_on(OLDEST, *THIS_PYTHON, [*WITHOUT_DJANGO, *arguments]),
        run_on(NEWEST, *newest_python(), arguments),
    ]
    for name, passed in results:
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return int(not all(passed for _, passed in results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or WHOLE_SUITE))
