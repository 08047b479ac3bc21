"""Hands monstrous values to the product, in a process that has little memory and no guard on depth.

It prints how each one was refused, and the most memory that the refusal took.
"""

import json
import resource
import sys
import tracemalloc
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic

from backwave import App, Bounds, InvalidArguments, JobOutputTooLarge
from backwave.store.outcome_groups import encode_output


@dataclass
class Pair:
    left: Any
    right: Any


class Couple(msgspec.Struct):
    left: Any
    right: Any


class Model(pydantic.BaseModel):
    left: Any
    right: Any


SHAPES = {
    "list": lambda a, b: [a, b],
    "tuple": lambda a, b: (a, b),
    "dict": lambda a, b: {"a": a, "b": b},
    "dataclass": Pair,
    "struct": Couple,
    "model": lambda a, b: Model(left=a, right=b),
}
KEPT = []
"""Freeing a deep value recurses too, which is not the product's doing."""


def grown(levels, grow):
    value = 0
    for _ in range(levels):
        KEPT.append(value := grow(value))
    return value


def monsters():
    for name, pair in SHAPES.items():
        yield f"deep {name}", grown(3_000, lambda inner, pair=pair: pair(inner, 0))
        yield f"doubling {name}", grown(60, lambda inner, pair=pair: pair(inner, inner))
        ring = []
        ring.append(pair(ring, ring))
        yield f"circular {name}", ring
    yield "doubling list, to just under the ceiling", grown(22, lambda inner: [inner, inner])
    yield "long text", "x" * 40_000_000
    yield "long bytes", bytes(40_000_000)
    yield "repeated text", ["x" * 60_000] * 100_000
    yield "repeated rows", [[0] * 10_000] * 100_000


def refusal(act):
    tracemalloc.start()
    try:
        how = act().status.name
    except InvalidArguments:
        how = "InvalidArguments"
    except JobOutputTooLarge:
        how = "JobOutputTooLarge"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return how, peak


def main():
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
    sys.setrecursionlimit(10**9)
    context = {}
    app = App("sqlite://", context=lambda: context)

    @app.job("take")
    def take(value: Any): ...

    take.enqueue(0)
    found = {}
    for name, value in monsters():
        found[name] = {
            "argument": refusal(lambda value=value: take.enqueue(value)),
            "output": refusal(lambda value=value: encode_output(1, value, Bounds())),
            "tags": refusal(lambda value=value: take.using(tags=[value])),
        }
        context["value"] = value
        found[name]["context"] = refusal(lambda: take.enqueue(0))
        context.clear()
    print(json.dumps({"refusals": found, "stored": len(app.monitor.jobs())}))


if __name__ == "__main__":
    main()
