"""A job's checkpoints, signals and children."""

from collections.abc import Iterator

import msgspec

from backwave.core.checks import check_text
from backwave.core.errors import OperationRefused
from backwave.core.states import JobState
from backwave.core.views import JobInfo
from backwave.dashboard.context import PageContext
from backwave.dashboard.fields import Form
from backwave.dashboard.replies import Done, Page
from backwave.jobs.durable.signals import SignalStatus
from backwave.monitor import CheckpointInfo, CheckpointState, GatherInfo, Monitor, TreeNode
from backwave.monitor.samples import some_children

_LISTED = 200
_SHOWN_OF_A_GATHER = 10


def of_job(context: PageContext, job: JobInfo) -> dict[str, object]:
    """For the job's page. `?checkpoint=` and `?signal=` each name a large value to show."""
    monitor, request, job_id = context.client.monitor, context.request, job.id
    checkpoints = context.shared(_checkpoints, monitor, job_id, job.state)
    signals = monitor.signals(job_id)
    key, name = request.text("checkpoint"), request.text("signal")
    whole_checkpoints = {x.key: x for x in monitor.checkpoints(job_id, key)} if key else {}
    whole_signals = {x.name: x for x in monitor.signals(job_id, name)} if name else {}
    return {
        "checkpoints": [whole_checkpoints.get(x.key, x) for x in checkpoints[-_LISTED:]],
        "checkpoint_count": len(checkpoints),
        "signals": [whole_signals.get(x.name, x) for x in signals[-_LISTED:]],
        "signal_count": len(signals),
        "awaited": [
            x.key for x in checkpoints if x.kind == "receive" and x.state is CheckpointState.WAITING
        ],
        "samples": some_children(monitor, job_id, checkpoints),
    }


def children(context: PageContext, job_id: int) -> Page:
    monitor, request, size = context.client.monitor, context.request, context.page_size
    key, state = request.required("name"), request.text("state")
    jobs = monitor.children(job_id, key, state, size + 1, request.number("after"))
    found = monitor.checkpoints(job_id, key)
    return Page(
        "children.html",
        {
            "job_id": job_id,
            "key": key,
            "chosen": state,
            "counts": (found and found[0].counts) or {},
            "jobs": jobs[:size],
            "later": jobs[size - 1].id if jobs[size:] else None,
        },
    )


def tree(context: PageContext, job_id: int) -> Page:
    root = context.shared(context.client.monitor.tree, job_id, _SHOWN_OF_A_GATHER)
    return Page("tree.html", {"job_id": job_id, "nodes": [*_flattened(root)]})


def _flattened(root: TreeNode) -> Iterator[tuple[int, TreeNode, GatherInfo | None]]:
    """Each job and each gather, with its depth. A tree may be deeper than Python's stack."""
    waiting: list[tuple[int, TreeNode, GatherInfo | None]] = [(0, root, None)]
    while waiting:
        yield (row := waiting.pop())
        depth, node, gather = row
        if gather is None:
            waiting += [(depth + 1, node, each) for each in reversed(node.gathers)]
        else:
            waiting += [(depth + 1, child, None) for child in reversed(gather.children)]


def _checkpoints(monitor: Monitor, job_id: int, state: JobState) -> list[CheckpointInfo]:
    """A page stops refreshing once its job has succeeded, so no other state's reading may serve."""
    return monitor.checkpoints(job_id)


def send_signal(context: PageContext, job_id: int) -> Done:
    form, page = Form(context.request.form), f"/jobs/{job_id}"
    name = form.typed.get("name", "")
    with form.checking("name"):
        check_text(name, "A signal's name")
    value = _value(form, page, "null")
    with context.recorded(f"job {job_id}", f"Send job {job_id} the signal {name!r}"):
        with form.checking("value"):
            status = context.client.signal(job_id, name, value).status
        form.raise_if_invalid(page)
        if status is SignalStatus.FINISHED:
            raise OperationRefused(f"Job {job_id} has finished, so the signal was not stored.")
        if status is SignalStatus.DUPLICATE:
            form.errors["name"] = (
                f"Job {job_id} already has this signal: replace its value instead."
            )
            form.raise_if_invalid(page, 409)
    return Done(f"Sent job {job_id} the signal {name!r}.", page)


def replace_signal(context: PageContext, job_id: int) -> Done:
    name, page = context.request.required("name"), f"/jobs/{job_id}"
    value = _value(form := Form(context.request.form), page)
    with context.recorded(f"job {job_id}", f"Replace signal {name!r} of job {job_id}"):
        with form.checking("value"):
            context.client.admin.replace_signal(job_id, name, value)
        form.raise_if_invalid(page)
    message = f"Replaced the signal {name!r} of job {job_id}. If the job failed on it, retry it."
    return Done(message, page)


def restart(context: PageContext, job_id: int) -> Done:
    key = context.request.required("name")
    with context.recorded(f"job {job_id}", f"Retry job {job_id} from {key!r}"):
        context.client.admin.retry(job_id, from_checkpoint=key)
    return Done(f"Retried job {job_id} from {key!r}.", f"/jobs/{job_id}")


def _value(form: Form, page: str, default: str = "") -> object:
    value = None
    try:
        value = msgspec.json.decode(form.typed.get("value", "").strip() or default)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        form.errors["value"] = f'Write the value as JSON, as in {{"ok": true}} or "yes" ({error}).'
    form.raise_if_invalid(page)
    return value
