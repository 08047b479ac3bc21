"""`backwave budgets`."""

from datetime import timedelta
from typing import Annotated

import typer

from backwave import NotFound
from backwave.cli.actions import recorded
from backwave.cli.options import AsJson, New, OnShard, Per, Schema, Target, count_or_none
from backwave.cli.reports import report_overrides
from backwave.cli.targets import opened
from backwave.cli.terminal import print_json, print_table, say
from backwave.core.checks import nearest
from backwave.core.instants import as_timedelta, positive_span
from backwave.core.phrases import allowance, declared, period
from backwave.jobs.options import MAX_AMOUNT
from backwave.limits import changes
from backwave.monitor import BudgetInfo

commands = typer.Typer(name="budgets", help="List and set the budgets that queues share.")


@commands.command("list")
def list_budgets(
    target: Target, schema: Schema = None, shard: OnShard = None, as_json: AsJson = False
) -> None:
    """List the budgets, with what was spent in the last period."""
    with opened(target, schema, shard) as app:
        (print_json if as_json else print_budgets)(app.monitor.budgets())


@commands.command("set")
def set_budget(
    target: Target,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    amount: Annotated[str, typer.Argument(metavar="N|none", help="The cost of each --per.")],
    per: Per = None,
    new: New = False,
    schema: Schema = None,
    shard: OnShard = None,
) -> None:
    """Set a budget, or lift it with `none`. Without --per, it keeps its period."""
    count = count_or_none(amount, "N", MAX_AMOUNT)
    if count is None and per is not None:
        raise typer.BadParameter("a budget that is lifted has no period.", param_hint="--per")
    length = as_timedelta(positive_span(1 if per is None else per, "--per"))
    with opened(target, schema, shard) as app:
        known = {each.name: each for each in app.monitor.budgets()}
        if name not in known:
            advice = nearest(name, known)
            if count is None:
                raise NotFound(f"There is no budget {name!r} to lift: {advice}")
            if advice.endswith("?") and not new:
                raise NotFound(f"There is no budget {name!r}: {advice} If not, add --new.")
        elif per is None:
            length = _period(known[name]) or length
        what = f"Set budget {name!r}: {changes.described(changes.budget(count, length))}"
        with recorded(app, f"budget {name}", what):
            app.admin.set_budget(name, count, length)
        overrides = {each.name: each.overrides for each in app.monitor.budgets()}
    say(f"Budget {name!r}: {allowance(count, length) if count else 'no limit'}.")
    report_overrides(overrides.get(name, ()))


def _period(budget: BudgetInfo) -> timedelta | None:
    """Return a budget's period. For a lifted budget, that is the one that the code declares."""
    return budget.per or next((each.declared_per for each in budget.overrides), None)


def print_budgets(budgets: list[BudgetInfo]) -> None:
    print_table(
        ("budget", "amount", "per", "spent", "overrides"),
        [
            (
                x.name,
                x.amount or "none",
                period(x.per) if x.per else None,
                x.spent,
                declared(x.overrides),
            )
            for x in budgets
        ],
        "No budget is set.",
    )
