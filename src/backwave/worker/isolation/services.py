"""What a worker does when one of its children calls."""

import contextvars
import pickle
from typing import Any

from backwave.core.errors import BackwaveError
from backwave.core.failures import describe
from backwave.jobs.app_context import AppContext
from backwave.jobs.current import CurrentJob, running
from backwave.worker.isolation import forwarding, logs


class Services:
    """For one call. `job` is the one that the child ran when it called."""

    def __init__(self, app_context: AppContext, job: CurrentJob | None) -> None:
        self._app_context = app_context
        self._job = job

    def answer(self, call: bytes) -> bytes:
        try:
            name, args = pickle.loads(call)
            return pickle.dumps((getattr(self, name)(*args), None))
        except BaseException as error:
            try:
                pickle.loads(answer := pickle.dumps((None, error)))
            except Exception:
                answer = pickle.dumps((None, BackwaveError(describe(error))))
            return answer

    def store(
        self, shard: str | None, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        app_context = self._app_context if shard is None else self._app_context.shards[shard]
        return forwarding.perform(app_context.engine, method, args, kwargs)

    def log(self, logger: str, fields: dict[str, Any], is_in_job: bool) -> None:
        context = contextvars.Context()
        if is_in_job and self._job:
            context.run(running.set, self._job)
        context.run(logs.handle, logger, fields)

    def log_settings(self) -> logs.LogSettings:
        return logs.log_settings()

    def catch_up(self) -> None:
        """The answer shows that the worker has read all that was sent before."""
