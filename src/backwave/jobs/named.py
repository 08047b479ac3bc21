"""A job that is known by its wire name alone, for an app that does not import its handler."""

from typing import Any, NoReturn

from backwave.core.codec import Oversized, TooLarge
from backwave.core.enqueues import Options
from backwave.core.errors import ConfigurationError, InvalidArguments
from backwave.core.named_calls import BY_POSITION
from backwave.core.retry import Retry
from backwave.core.weighing import CEILING
from backwave.jobs.app_context import AppContext
from backwave.jobs.durable.types import encode_value
from backwave.jobs.job import Job
from backwave.jobs.spec import JobSpec, checked_spec


class _PlainCodec:
    """Writes any arguments that have a JSON form. The worker judges whether they fit."""

    def __init__(self, name: str) -> None:
        self._name = name

    def encode(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        if BY_POSITION in kwargs:
            raise InvalidArguments(f"No argument of job {self._name!r} can be named '*'.")
        what = f"The arguments of job {self._name!r}"
        try:
            return encode_value({BY_POSITION: args, **kwargs} if args else kwargs, what, CEILING)
        except TooLarge:
            return Oversized()
        except InvalidArguments:
            for name, value in (*enumerate(args, 1), *kwargs.items()):
                encode_value(value, f"Argument {name!r} of job {self._name!r}", CEILING)
            raise


class _NamedSpec(JobSpec):
    def build_codec(self, nearby: dict[str, Any]) -> None:
        vars(self)["codec"] = _PlainCodec(self.name)


class NamedJob(Job[..., Any]):
    def __init__(self, app_context: AppContext, name: str) -> None:
        def handler(*args: object, **kwargs: object) -> NoReturn:
            raise ConfigurationError(f"Job {name!r} is known by its name alone: enqueue it.")

        spec = checked_spec(
            handler,
            name=name,
            queue="default",
            retry=Retry(),
            timeout=None,
            priority=None,
            store_output=True,
        )
        super().__init__(_NamedSpec(**vars(spec)), {})
        self._app_context = app_context

    @property
    def _options(self) -> Options:
        # Looked up at each use, so that it makes no difference which module was imported first.
        declared = self._require_app().jobs.get(self._undeclared.name)
        return declared.defaults if declared else self._undeclared

    @_options.setter
    def _options(self, options: Options) -> None:
        self._undeclared = options
