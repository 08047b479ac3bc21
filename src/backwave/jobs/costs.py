"""Refusing a cost that exceeds a declared budget which no worker has stored yet.

A producer stores no declaration, because old and new producers would undo each other's during a
deploy.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from backwave.core.errors import SchemaError
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call, options_of


def exceeded(declared: Mapping[str, int], calls: Sequence[Call]) -> dict[str, int]:
    """Those of the declared budgets that cannot cover one of the calls."""
    costs = (each for call in calls for each in options_of(call).cost)
    return {name: declared[name] for name, cost in costs if cost > declared.get(name, cost)}


def unstored(app_context: AppContext, budgets: dict[str, int], tx: object) -> dict[str, int]:
    """The budgets that the store does not know. It checks the others itself, with overrides."""
    engine, stored = app_context.engine, {}
    if tx is not None and engine.raw_backend.enlists_unopened:
        # The caller may hold the only lock, so the enqueue itself must be the one to migrate.
        with suppress(SchemaError):
            stored = engine.raw_backend.reader.budgets()
    else:
        stored = engine.backend.reader.budgets()
    known = {name for name, budget in stored.items() if budget.amount or budget.declared}
    return {name: amount for name, amount in budgets.items() if name not in known}
