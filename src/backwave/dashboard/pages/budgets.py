"""The budgets, and setting one."""

from functools import partial

from msgspec.structs import asdict

from backwave.core.checks import check_text
from backwave.core.errors import InvalidArguments
from backwave.core.instants import span
from backwave.dashboard import settings
from backwave.dashboard.context import PageContext
from backwave.dashboard.fields import Form
from backwave.dashboard.replies import Done, Page
from backwave.dashboard.settings import Setting
from backwave.jobs.options import MAX_AMOUNT
from backwave.store.reader_rows import BudgetSettings

_AMOUNT = [Setting("amount", "amount", "The amount", "per", MAX_AMOUNT)]


def listing(context: PageContext) -> Page:
    found = context.each(lambda one: one.client.monitor.budgets())
    budgets = [(shard, budget) for shard, own in found.items() for budget in own]
    was = {
        x.name: settings.opened_with(
            _AMOUNT, {"amount": x.amount, "per": x.per and span(x.per, "")}
        )
        for _, x in budgets
    }
    return Page("budgets.html", {"budgets": budgets, "was": was})


def save(context: PageContext) -> Done:
    """A budget that exists is named in the address, and a new one in the form."""
    request, form = context.request, Form(context.request.form)
    name = request.text("name") or request.form.get("name", "").strip()
    with form.checking("name"):
        check_text(name, "A budget's name")
        if not request.text("name") and _read(context, name)["amount"]:
            raise InvalidArguments(f"Budget {name!r} exists already: change it in its own form.")
    if not (request.text("name") or request.form.get("amount", "").strip()):
        form.errors["amount"] = "A new budget needs an amount."
    elif form.errors:
        _AMOUNT[0].read(form, {})
    form.raise_if_invalid("/budgets")

    app_context, read = context.app_context, partial(_read, context, name)
    write = partial(app_context.engine.backend.change_budget, app_context.now(), name)
    return Done(
        settings.save(context, _AMOUNT, "budget", name, read, write, "/budgets"), "/budgets"
    )


def _read(context: PageContext, name: str) -> settings.Values:
    return asdict(context.reader.budgets().get(name) or BudgetSettings(name))
