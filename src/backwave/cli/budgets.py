"""`backwave budgets`."""

from typing import Annotated

import typer

from backwave import NotFound
from backwave.cli.options import AsJson, New, Per, Schema, Target, count_or_none
from backwave.cli.targets import opened
from backwave.cli.terminal import print_json, print_table, say
from backwave.core.checks import nearest
from backwave.core.instants import as_timedelta, positive_span
from backwave.core.phrases import allowance, period
from backwave.jobs.options import MAX_AMOUNT
from backwave.monitor import BudgetInfo

commands = typer.Typer(name="budgets", help="List and set the budgets that queues share.")


@commands.command("list")
def list_budgets(target: Target, schema: Schema = None, as_json: AsJson = False) -> None:
    """List the budgets, with what was spent in the last period."""
    with opened(target, schema) as app:
        (print_json if as_json else print_budgets)(app.monitor.budgets())


@commands.command("set")
def set_budget(
    target: Target,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    amount: Annotated[str, typer.Argument(metavar="N|none", help="The cost of each --per.")],
    per: Per = None,
    new: New = False,
    schema: Schema = None,
) -> None:
    """Set a budget, or lift it with `none`. Without --per, it keeps its period."""
    count = count_or_none(amount, "N", MAX_AMOUNT)
    if count is None and per is not None:
        raise typer.BadParameter("a budget that is lifted has no period.", param_hint="--per")
    length = as_timedelta(positive_span(1 if per is None else per, "--per"))
    with opened(target, schema) as app:
        known = {each.name: each for each in app.monitor.budgets()}
        if name not in known:
            advice = nearest(name, known)
            if count is None:
                raise NotFound(f"There is no budget {name!r} to lift: {advice}")
            if advice.endswith("?") and not new:
                raise NotFound(f"There is no budget {name!r}: {advice} If not, add --new.")
        elif per is None:
            length = known[name].per
        app.admin.set_budget(name, count, length)
    say(f"Budget {name!r}: {allowance(count, length) if count else 'no limit'}.")


def print_budgets(budgets: list[BudgetInfo]) -> None:
    print_table(
        ("budget", "amount", "per", "spent"),
        [(each.name, each.amount, period(each.per), each.spent) for each in budgets],
        "No budget is set.",
    )
