"""The checkpoints, signals and children in `backwave jobs show`."""

from backwave import JobInfo
from backwave.cli.terminal import heading, inline_json, print_table
from backwave.monitor import CheckpointInfo, CheckpointState, SignalInfo

_VALUE_WIDTH = 60


def print_checkpoints(checkpoints: list[CheckpointInfo]) -> None:
    heading("Checkpoints")
    print_table(
        ("at", "key", "kind", "state", "attempt", "deadline", "children", "value"),
        [
            (
                each.at,
                each.key,
                each.kind,
                each.state,
                each.attempt,
                each.deadline,
                tuple(f"{jobs:,} {state}" for state, jobs in (each.counts or {}).items() if jobs),
                _value(each) if _has_value(each) else None,
            )
            for each in checkpoints
        ],
    )


def print_signals(signals: list[SignalInfo]) -> None:
    heading("Signals")
    print_table(
        ("at", "name", "received", "value"),
        [(each.at, each.name, "yes" if each.received else "no", _value(each)) for each in signals],
    )


def print_children(gather: CheckpointInfo, children: list[JobInfo]) -> None:
    heading(f"Children of {gather.key!r}: {len(children):,} of {gather.children:,}")
    print_table(
        ("id", "name", "queue", "state", "error"),
        [(job.id, job.name, job.queue, job.state, job.error) for job in children],
        "They have been purged.",
    )


def _has_value(checkpoint: CheckpointInfo) -> bool:
    return checkpoint.kind in ("step", "receive") and checkpoint.state is CheckpointState.DONE


def _value(holder: CheckpointInfo | SignalInfo) -> str:
    text = "(large)" if holder.value_omitted else inline_json(holder.value)
    return text if len(text) <= _VALUE_WIDTH else f"{text[: _VALUE_WIDTH - 1]}…"
