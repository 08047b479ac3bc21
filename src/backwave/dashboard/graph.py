"""Laying a workflow out as a graph of bounded size, whatever the number of its steps.

A step's column is its distance from the start. A workflow too long for that puts several distances
in a column, and a crowded column draws one box for all its steps of a name.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from backwave.core.states import JobState
from backwave.monitor import StepInfo

MAX_COLUMNS = 12
MAX_ROWS = 8
WIDTH, HEIGHT = 184, 56
_PITCH, _GAP, _MARGIN = WIDTH + 56, 14, 6

MOST_TELLING = (
    JobState.DEAD_LETTERED,
    JobState.LEASED,
    JobState.PENDING,
    JobState.CANCELLED,
    JobState.AWAITING_PARENTS,
    JobState.SUCCEEDED,
)


@dataclass(eq=False)
class Box:
    """With no steps, it is a lane that keeps the edges that skip a column clear of its boxes."""

    column: int
    steps: list[StepInfo]
    sources: list["Box"] = field(default_factory=list)
    y: float = 0

    @property
    def x(self) -> int:
        return _MARGIN + self.column * _PITCH

    @property
    def height(self) -> int:
        return HEIGHT if self.steps else 0

    @property
    def middle(self) -> float:
        return self.y + self.height / 2

    @property
    def label(self) -> str:
        names = {step.name for step in self.steps}
        return self.steps[0].name if len(names) == 1 else f"{len(names):,} kinds of job"

    @property
    def counts(self) -> dict[JobState, int]:
        """Of the states that occur, the most telling first."""
        counts = Counter(step.state for step in self.steps)
        return {state: counts[state] for state in MOST_TELLING if counts[state]}


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    edges: list[str]
    """SVG paths."""
    width: int
    height: float


def lay_out(steps: Sequence[StepInfo]) -> Graph:
    """`steps` lists parents before their children."""
    columns = [[Box(n, group) for group in _groups(own)] for n, own in enumerate(_columns(steps))]
    boxes = [box for column in columns for box in column]
    _connect(boxes, columns)
    heights = [sum(box.height + _GAP for box in column) - _GAP for column in columns]
    for column, height in zip(columns, heights, strict=True):
        column.sort(key=lambda box: fmean([source.middle for source in box.sources] or [0]))
        y = _MARGIN + (max(heights) - height) / 2
        for box in column:
            box.y, y = y, y + box.height + _GAP
    edges = [_edge(source, box) for column in columns for box in column for source in box.sources]
    return Graph(boxes, edges, columns[-1][0].x + WIDTH + _MARGIN, max(heights) + 2 * _MARGIN)


def _columns(steps: Sequence[StepInfo]) -> list[list[StepInfo]]:
    depths: dict[int, int] = {}
    for step in steps:
        depths[step.id] = 1 + max((depths.get(parent, -1) for parent in step.parents), default=-1)
    length = max(depths.values()) + 1
    columns: list[list[StepInfo]] = [[] for _ in range(min(length, MAX_COLUMNS))]
    for step in steps:
        columns[depths[step.id] * len(columns) // length].append(step)
    return columns


def _groups(steps: list[StepInfo]) -> list[list[StepInfo]]:
    ids = {step.id for step in steps}
    if len(steps) <= MAX_ROWS and all(ids.isdisjoint(step.parents) for step in steps):
        return [[step] for step in steps]
    by_name = defaultdict(list)
    for step in steps:
        by_name[step.name].append(step)
    groups = sorted(by_name.values(), key=len, reverse=True)
    rest = [step for group in groups[MAX_ROWS - 1 :] for step in group]
    return groups[: MAX_ROWS - 1] + ([rest] if rest else [])


def _connect(boxes: list[Box], columns: list[list[Box]]) -> None:
    box_of = {step.id: box for box in boxes for step in box.steps}
    lanes: dict[tuple[Box, int], Box] = {}
    for box in boxes:
        parents = (box_of.get(parent) for step in box.steps for parent in step.parents)
        for source in dict.fromkeys(parents):
            if source is None or source.column == box.column:
                continue
            way = [source]
            for column in range(source.column + 1, box.column):
                if (source, column) not in lanes:
                    lanes[source, column] = Box(column, [])
                    columns[column].append(lanes[source, column])
                way.append(lanes[source, column])
            for before, after in pairwise([*way, box]):
                if before not in after.sources:
                    after.sources.append(before)


def _edge(source: Box, box: Box) -> str:
    start, half = source.x + WIDTH, (source.x + WIDTH + box.x) / 2
    curve = (
        f"M{start} {source.middle}C{half} {source.middle} {half} {box.middle} {box.x} {box.middle}"
    )
    return curve if box.steps else f"{curve}h{WIDTH}"
