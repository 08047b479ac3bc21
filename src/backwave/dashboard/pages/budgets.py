"""The budgets, and setting one."""

from backwave.dashboard import fields
from backwave.dashboard.context import PageContext
from backwave.dashboard.replies import Done, Page
from backwave.jobs.options import MAX_AMOUNT


def listing(context: PageContext) -> Page:
    return Page("budgets.html", {"budgets": context.app.monitor.budgets(), "most": MAX_AMOUNT})


def save(context: PageContext) -> Done:
    """A budget that exists is named in the address, and a new one in the form."""
    request = context.request
    name = request.text("name") or request.form.get("name", "").strip()
    amount = fields.count(request.form.get("amount", ""), "The amount", MAX_AMOUNT)
    context.app.admin.set_budget(name, amount, fields.period(request.form.get("per", "")))
    return Done(f"{'Saved' if amount else 'Lifted'} budget {name!r}.", "/budgets")
