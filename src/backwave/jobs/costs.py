"""Refusing a cost that exceeds a declared budget which no worker has stored yet.

A producer stores no declaration, because old and new producers would undo each other's during a
deploy.
"""

import functools
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from backwave.core.checks import misspelling_of
from backwave.core.errors import SchemaError
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call, options_of

logger = logging.getLogger("backwave")


def exceeded(declared: Mapping[str, int], calls: Sequence[Call]) -> dict[str, int]:
    """Those of the declared budgets that cannot cover one of the calls."""
    too_small = {}
    for call in calls:
        for name, cost in options_of(call).cost:
            if name not in declared:
                warn_if_misspelt(name, tuple(declared))
            elif cost > declared[name]:
                too_small[name] = declared[name]
    return too_small


@functools.lru_cache(1_024)
def warn_if_misspelt(name: str, declared: tuple[str, ...]) -> None:
    """Warn once for each name. It is no error, since an operator may have set that budget."""
    if name not in declared and (meant := misspelling_of(name, declared)):
        logger.warning(
            "A job has a cost for budget %r, which the app does not declare: did you mean %r? "
            "A budget that is not set limits nothing.",
            name,
            meant,
        )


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
