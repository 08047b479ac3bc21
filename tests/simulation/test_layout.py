import ast
from graphlib import TopologicalSorter

from simulation.mutants import ROOT


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import."
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_the_simulator_has_no_import_circle_even_for_annotations():
    imports = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imported_by(path))
        for path in (ROOT / "simulation").rglob("*.py")
    }
    order = list(TopologicalSorter(imports).static_order())  # A circle raises `CycleError`.
    assert order.index("simulation.world") < order.index("simulation.run")
