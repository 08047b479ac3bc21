"""Break a store in a copy of the source, one fault at a time, and see which checks notice.

The exit status is 1 if a fault goes unnoticed, or if it can no longer be planted.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simulation.breakages import MUTANTS, Mutant
from support.postgres import NO_DURABILITY, server

ROOT = Path(__file__).parent.parent

_SEEDS = {"sqlite": 200, "postgres": 60}
_FAILED_SEED = re.compile(r"^Seed (\d+) failed at \S+ s: Violation: (.*)", re.MULTILINE)
_FAILED_TEST = re.compile(r"^FAILED (\S+)", re.MULTILINE)


def mutated(mutant: Mutant, source: Path) -> tuple[Path, str]:
    """The file to change under `source`, and its new text."""
    path = source / "backwave" / mutant.store / mutant.file
    head, anchor, tail = path.read_text(encoding="utf-8").partition(mutant.after)
    section = re.split(r"\n-- name: |\ndef ", tail)[0]
    if mutant.old not in section:
        raise LookupError(
            f"{mutant.store} {mutant.name} no longer applies to {mutant.file}: "
            "update it in simulation/breakages.py."
        )
    return path, head + anchor + tail.replace(mutant.old, mutant.new, 1)


class Copy:
    """A copy of the source, which the simulator and the tests import in place of the real one."""

    def __init__(self, folder: Path, dsn: str) -> None:
        self._source = shutil.copytree(
            ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__")
        )
        self._environment = os.environ | {"PYTHONPATH": str(self._source), "BACKWAVE_TEST_DSN": dsn}

    def catches(self, mutant: Mutant) -> list[str]:
        """The checks that fail with the mutant planted, and pass without it."""
        simulator = "simulation", "--store", mutant.store
        with self._planted(mutant):
            run = self._run(*simulator, "--seeds", str(_SEEDS[mutant.store]), "--fail-fast")
            seed = _FAILED_SEED.search(run.stdout)
            test = _FAILED_TEST.search(self._pytest(mutant.tests).stdout)
        caught = []
        if seed and self._run(*simulator, "--seed", seed[1]).returncode == 0:
            caught.append(f"seed {seed[1]}: {seed[2][:160]}")
        if test and self._pytest(test[1]).returncode == 0:
            caught.append(test[1])
        return caught

    @contextmanager
    def _planted(self, mutant: Mutant) -> Iterator[None]:
        path, text = mutated(mutant, self._source)
        original = path.read_bytes()
        path.write_text(text, encoding="utf-8")
        try:
            yield
        finally:
            path.write_bytes(original)

    def _pytest(self, target: str) -> subprocess.CompletedProcess[str]:
        return self._run("pytest", "-xq", "--tb=no", "-rf", "-p", "no:cacheprovider", target)

    def _run(self, *module: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", *module]
        return subprocess.run(
            command, cwd=ROOT, env=self._environment, capture_output=True, text=True
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m simulation.mutants", description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only mutants with this in their name")
    word = parser.parse_args().word
    chosen = [mutant for mutant in MUTANTS if word in f"{mutant.store} {mutant.name}"]
    if not chosen:
        parser.error(f"no mutant has {word!r} in its name: see simulation/breakages.py")
    killed = 0
    with tempfile.TemporaryDirectory() as folder, server(NO_DURABILITY) as dsn:
        copy = Copy(Path(folder), dsn)
        for mutant in chosen:
            print(mutant.store, mutant.name, flush=True)
            try:
                caught = copy.catches(mutant)
            except LookupError as error:
                print(f"    {error}")
                continue
            killed += bool(caught)
            print(*(f"    {each}" for each in caught or ["SURVIVED"]), sep="\n", flush=True)
    print(f"{killed} of {len(chosen)} mutants were caught.")
    return 0 if killed == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
