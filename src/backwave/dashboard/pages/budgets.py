"""The budgets, and setting one."""

from functools import partial

from msgspec.structs import asdict

from backwave.core.checks import check_text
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
    if not (request.text("name") or request.form.get("amount", "").strip()):
        form.errors["amount"] = "A new budget needs an amount."
    elif form.errors:
        _AMOUNT[0].read(form, {})
    form.raise_if_invalid("/budgets")

    def read() -> settings.Values:
        return asdict(context.reader.budgets().get(name) or BudgetSettings(name))

    app_context = context.app_context
    write = partial(app_context.engine.backend.change_budget, app_context.now(), name)
    return Done(
        settings.save(context, _AMOUNT, "budget", name, read, write, "/budgets"), "/budgets"
    )
