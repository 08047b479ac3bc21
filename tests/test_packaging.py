"""What a user installs: the wheel and the git URL, away from this checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

APPLICATION = """
import os, subprocess, sys
import backwave

app = backwave.App(os.environ["DATABASE_URL"])

@app.job("double")
def double(n: int) -> int:
    return 2 * n

if __name__ == "__main__":
    job = double.enqueue(21)
    subprocess.check_call([f"{sys.prefix}/bin/backwave", "worker", "application:app", "--burst"])
    print(app.monitor.job(job).output, backwave.__file__, sep="\\n")
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the sources as they are now, committed or not."""
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", copy / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--message=Sources"]):
        run(*git, *step, cwd=copy, env={"PATH": os.environ["PATH"]})
    return copy


@pytest.fixture(scope="module")
def wheel(repository):
    """Built by way of the source distribution, which therefore must be complete too."""
    run(sys.executable, "-m", "build", "--no-isolation", cwd=repository)
    return next((repository / "dist").glob("*.whl"))


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """The `bin` folder of an environment that starts empty. Its dependencies are fetched once."""
    environment = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    return environment / "bin"


def test_the_wheel_holds_every_file_of_the_package(wheel):
    sources = {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src" / "backwave").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == sources
    assert "backwave/py.typed" in shipped
    assert {name.split("/")[1] for name in shipped if name.endswith(".sql")} >= {
        "postgres",
        "sqlite",
    }
    assets = {Path(name).suffix for name in shipped if name.startswith("backwave/dashboard/")}
    assert assets >= {".html", ".css", ".js"}


@pytest.mark.timeout(600)  # It downloads the dependencies.
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_installs_without_a_compiler_and_runs_on_both_stores(
    origin, request, repository, scripts, tmp_path, pg_dsn
):
    source = request.getfixturevalue("wheel") if origin == "wheel" else f"git+{repository.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    if (scripts / "backwave").exists():
        run(*pip, "uninstall", "--yes", "backwave")
    pins = ["--constraint", ROOT / "requirements" / "dev.txt"]
    run(*pip, "install", "--no-compile", "--only-binary=:all:", *pins, source)
    (tmp_path / "application.py").write_text(APPLICATION)

    for url in (pg_dsn, f"sqlite:///{tmp_path / 'jobs.db'}"):
        # The binary driver carries its own libpq, so the machine needs none.
        outside = {"cwd": tmp_path, "env": {"DATABASE_URL": url, "PSYCOPG_IMPL": "binary"}}
        run(scripts / "backwave", "migrate", url, **outside)
        output, package = run(scripts / "python", "application.py", **outside).splitlines()
        assert output == "42"
        assert Path(package).is_relative_to(scripts.parent)
