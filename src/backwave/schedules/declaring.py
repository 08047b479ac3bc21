"""Refusing a schedule that cannot work, where it is declared."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import get_args

from backwave.core.checks import check_choice, check_text, check_type
from backwave.core.errors import ConfigurationError
from backwave.core.instants import Duration
from backwave.core.settings import Bounds
from backwave.core.ticks import CatchUp, Definition
from backwave.core.timetable import timetable
from backwave.jobs.call import Call, parts_of
from backwave.jobs.destination import destination_of
from backwave.store.admission import oversize


def check_name(name: object) -> str:
    return check_text(name, "A schedule's name", error=ConfigurationError)


def define(
    name: str,
    when: str | Duration,
    call: Call,
    timezone: str | tzinfo,
    catch_up: CatchUp,
    overlap: bool,
) -> Definition:
    what = f"schedule {name!r}"
    table = timetable(when, timezone, what)
    check_choice(catch_up, f"The catch_up of {what}", get_args(CatchUp), ConfigurationError)
    check_type(overlap, f"The overlap of {what}", bool)
    if not isinstance(call, Call):
        raise ConfigurationError(
            f"The call of {what} must come from job.prepare(...), not be a {type(call).__name__}."
        )
    options, payload, tx = parts_of(call)
    for option, given, why in (
        ("tx", destination_of(tx).tx is not None, "each tick commits by itself"),
        ("delay", options.delay != 0, "its job is due at the tick"),
        ("due_at", options.due_at is not None, "its job is due at the tick"),
        ("after", bool(options.parents), "let its job enqueue the dependent one"),
        ("idempotency_key", options.idempotency_key is not None, "a tick makes one job anyway"),
        ("unique_key", options.unique_key is not None, "pass overlap=False instead"),
        ("debounce_key", options.debounce_key is not None, "pass overlap=False instead"),
        ("max_delay", options.max_delay is not None, "its job is due at the tick"),
        ("expires_at", options.expires_at is not None, "use expires_in, which each tick renews"),
    ):
        if given:
            raise ConfigurationError(f"The call of {what} cannot use {option}: {why}.")
    return Definition(table, catch_up, overlap, options, payload)


def check_size(
    name: str, definition: Definition, bounds: Bounds, budgets: Mapping[str, int]
) -> None:
    if status := oversize(definition.options, definition.payload, bounds, budgets):
        raise ConfigurationError(f"Schedule {name!r} could never enqueue its job: {status.advice}")
