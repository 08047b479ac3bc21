"""What `make test-floors` runs is what the package declares."""

import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from support.processes import ROOT
from support.versions import CORE, OLDEST_PYTHON


def test_every_dependency_is_pinned_at_its_declared_minimum():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = sum(project["optional-dependencies"].values(), project["dependencies"])
    lines = (ROOT / "requirements/floors.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in lines)

    for requirement in map(Requirement, declared):
        [floor] = [each.version for each in requirement.specifier if each.operator == ">="]
        assert Version(pinned[requirement.name]) == Version(floor), "run `make lock`"
    assert project["requires-python"] == ">={}.{}".format(*OLDEST_PYTHON)


def test_the_core_tests_exist():
    for path, _, name in (each.partition("::") for each in CORE):
        assert f"def {name}" in (ROOT / path).read_text()
