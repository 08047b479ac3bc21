"""The list of workflows, and one drawn as a graph."""

from backwave.core.errors import NotFound
from backwave.core.views import StepInfo, WorkflowInfo
from backwave.dashboard.context import PAGE_SIZE, PageContext
from backwave.dashboard.graph import MOST_TELLING, WIDTH, Graph, lay_out
from backwave.dashboard.pages import actions
from backwave.dashboard.pages.listing import listed
from backwave.dashboard.replies import Page
from backwave.monitor import Monitor

_RANK = {state: rank for rank, state in enumerate(MOST_TELLING)}


def listing(context: PageContext) -> Page:
    before = context.request.number("before")
    found = listed(
        context,
        lambda one, size: one.shared(one.client.monitor.workflows, size, before),
        lambda workflow: workflow.enqueued_at,
    )
    return Page("workflows.html", {"workflows": found})


def _read(monitor: Monitor, workflow_id: int) -> tuple[WorkflowInfo, list[StepInfo], Graph]:
    found = monitor.workflow(workflow_id)
    if not (found and (steps := monitor.steps(workflow_id))):
        raise NotFound(
            f"There is no workflow {workflow_id}: check the id, or it may have been purged."
        )
    return found, steps, lay_out(steps)


def workflow(context: PageContext, workflow_id: int) -> Page:
    request, latest = context.request, actions.latest(context, f"workflow {workflow_id}")
    found, steps, graph = context.shared(_read, context.client.monitor, workflow_id)
    within = request.number("box")
    chosen = next((box for box in graph.boxes if box.steps[0].id == within), None)
    steps = chosen.steps if chosen else steps
    if len(steps) > PAGE_SIZE:
        steps = sorted(steps, key=lambda step: _RANK[step.state])
    start = min(request.number("skip") or 0, len(steps) - 1)
    return Page(
        "workflow.html",
        {
            "workflow": found,
            "graph": graph,
            "box_width": WIDTH,
            "chosen": chosen,
            "steps": steps[start : start + PAGE_SIZE],
            "start": start,
            "total": len(steps),
            "size": PAGE_SIZE,
            **latest,
        },
    )
