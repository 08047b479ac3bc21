"""What `@app.job` declares. An option is a keyword of `Jobs.job`, and a field and a check here."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from backwave.core import verdicts
from backwave.core.attempts import HeldLease, Outcome
from backwave.core.checks import check_count, check_text, check_type
from backwave.core.codec import Codec
from backwave.core.enqueues import Options
from backwave.core.errors import ConfigurationError
from backwave.core.instants import SECOND, Duration, positive_span, span
from backwave.core.retry import Retry
from backwave.core.weighing import CEILING
from backwave.jobs.options import OPTION_NAMES, check_priority

_LEAST_MEMORY = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class JobSpec:
    function: Callable[..., Any]
    is_async: bool
    defaults: Options
    """The options of an enqueue, until `using` changes them."""
    retry: Retry
    timeout: int | None
    store_output: bool = True
    """False drops whatever the handler returns."""
    isolate: bool = False
    memory_limit: int | None = None
    kill_grace: int = SECOND
    payload_limit: Callable[[], int] = lambda: CEILING
    """Gives the `max_payload_bytes` of the store that the job goes to."""

    @property
    def name(self) -> str:
        return self.defaults.name

    @property
    def queue(self) -> str:
        return self.defaults.queue

    @functools.cached_property
    def codec(self) -> Codec:
        try:
            return self._new_codec(None)
        except NameError as error:
            raise ConfigurationError(
                f"An annotation of job {self.name!r} cannot be resolved ({error}): "
                "define or import that name at the top level of its module."
            ) from None

    def build_codec(self, nearby: dict[str, Any]) -> None:
        """Build it now if that can be done, while the local names of the declaration are known."""
        try:
            vars(self)["codec"] = self._new_codec(nearby)
        except NameError:
            pass  # An annotation may name a class further down the module.

    def _new_codec(self, nearby: dict[str, Any] | None) -> Codec:
        return Codec(self.name, self.function, self.payload_limit, nearby, OPTION_NAMES)

    def interrupted(self, lease: HeldLease) -> Outcome:
        """The outcome of an attempt that was told to stop."""
        return verdicts.interrupted(lease, self.retry, (self.timeout or 0) / SECOND)


def checked_spec(
    function: Callable[..., Any],
    *,
    name: str,
    queue: str,
    retry: Retry,
    timeout: Duration | None,
    priority: int | None,
    store_output: bool,
    isolate: bool = False,
    memory_limit: int | None = None,
    kill_grace: Duration = 1,
) -> JobSpec:
    name = check_text(name, "A wire name", None, ConfigurationError)
    queue = check_text(queue, f"The queue of job {name!r}", error=ConfigurationError)
    if not isinstance(retry, Retry):
        raise ConfigurationError(
            f"The retry of job {name!r} must be a Retry, not {type(retry).__name__}: write "
            "retry=Retry(max_attempts=3), or max_attempts=1 for no retries."
        )
    check_type(store_output, f"The store_output of job {name!r}", bool)
    check_type(isolate, f"The isolate of job {name!r}", bool)
    if memory_limit is not None:
        what = f"The memory_limit of job {name!r}, which is in bytes,"
        check_count(memory_limit, what, least=_LEAST_MEMORY, most=2**60)
    defaults = Options(name, queue)
    if priority is not None:
        priority = check_priority(priority, f"The priority of job {name!r}", ConfigurationError)
        defaults = Options(name, queue, priority=priority, priority_is_set=True)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigurationError(
            f"Job {name!r} is a generator, whose body would never run: remove its `yield`."
        )
    return JobSpec(
        function=function,
        is_async=inspect.iscoroutinefunction(function),
        defaults=defaults,
        retry=retry,
        timeout=None if timeout is None else positive_span(timeout, "timeout"),
        store_output=store_output,
        isolate=isolate or memory_limit is not None,
        memory_limit=memory_limit,
        kill_grace=span(kill_grace, "kill_grace", ConfigurationError),
    )
