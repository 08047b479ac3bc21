"""The list of workflows, and one drawn as a graph."""

from backwave.core.errors import NotFound
from backwave.dashboard.context import PAGE_SIZE, PageContext
from backwave.dashboard.graph import MOST_TELLING, WIDTH, lay_out
from backwave.dashboard.phrases import outcome
from backwave.dashboard.replies import Done, Page

_RANK = {state: rank for rank, state in enumerate(MOST_TELLING)}


def listing(context: PageContext) -> Page:
    size = context.page_size
    found = context.shared(
        context.app.monitor.workflows, size + 1, context.request.number("before")
    )
    older = found[size - 1].id if found[size:] else None
    return Page("workflows.html", {"workflows": found[:size], "older": older})


def workflow(context: PageContext, workflow_id: int) -> Page:
    monitor, request = context.app.monitor, context.request
    found = context.shared(monitor.workflow, workflow_id)
    if not (found and (steps := context.shared(monitor.steps, workflow_id))):
        raise NotFound(
            f"There is no workflow {workflow_id}: check the id, or it may have been purged."
        )
    graph, within = lay_out(steps), request.number("box")
    chosen = next((box for box in graph.boxes if box.steps[0].id == within), None)
    listed = chosen.steps if chosen else steps
    if len(listed) > PAGE_SIZE:
        listed = sorted(listed, key=lambda step: _RANK[step.state])
    start = min(request.number("skip") or 0, len(listed) - 1)
    return Page(
        "workflow.html",
        {
            "workflow": found,
            "graph": graph,
            "box_width": WIDTH,
            "chosen": chosen,
            "steps": listed[start : start + PAGE_SIZE],
            "start": start,
            "total": len(listed),
            "size": PAGE_SIZE,
        },
    )


def retry(context: PageContext, workflow_id: int) -> Done:
    result = context.app.admin.retry_workflow(workflow_id)
    return Done(outcome(result, "Retried"), f"/workflows/{workflow_id}")


def cancel(context: PageContext, workflow_id: int) -> Done:
    result = context.app.admin.cancel_workflow(workflow_id)
    return Done(outcome(result, "Cancelled"), f"/workflows/{workflow_id}")
