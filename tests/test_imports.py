"""Being installed costs a project's tests nothing, and the names that load late are all there."""

import pytest

import backwave
import backwave.testing

PLUGIN = """
import sys

def test_nothing_is_loaded(request):
    assert request.config.pluginmanager.has_plugin("backwave")
    assert not {"psycopg", "sqlite3", "msgspec", "backwave.app"} & sys.modules.keys()

def test_a_submodule_is_an_attribute():
    import backwave
    assert backwave.postgres.migrate
"""


def test_the_pytest_plugin_loads_no_driver(processes, tmp_path):
    (tmp_path / "test_project.py").write_text(PLUGIN)
    others = ["-p", "no:django", "-p", "no:hypothesispytest"]
    run = processes.python("-m", "pytest", "-q", *others, "test_project.py")
    assert run.wait(120) == 0
    assert "2 passed" in run.output


@pytest.mark.parametrize(("package", "name"), [(backwave, "App"), (backwave.testing, "Harness")])
def test_every_public_name_is_listed_and_imported_by_a_star(package, name):
    names = {}
    exec(f"from {package.__name__} import *", names)
    assert name in names
    assert names.keys() - {"__builtins__"} == set(package.__all__) <= set(dir(package))
    with pytest.raises(AttributeError, match="no attribute 'Ap'"):
        _ = package.Ap
