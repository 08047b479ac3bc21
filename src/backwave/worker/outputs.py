"""Turning what a handler returned into the output that is stored."""

import logging
from collections import Counter
from contextlib import suppress

from backwave.core.attempts import HeldLease
from backwave.core.differences import difference
from backwave.core.errors import InvalidArguments
from backwave.core.handler_exceptions import PermanentFailure
from backwave.jobs.log_filter import log_fields
from backwave.jobs.spec import JobSpec
from backwave.store.engine import Engine

logger = logging.getLogger("backwave")

COMPARED = 100
"""How many outputs of each job are read back. That can cost more than the rest of an attempt."""

_SCALARS = frozenset({bool, int, float, str})
_FIX = "annotate the handler with the type that it returns"


class Outputs:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._compared: Counter[str] = Counter()

    def encode(self, spec: JobSpec, lease: HeldLease, result: object) -> str | None:
        if not spec.store_output:
            return None
        try:
            output = self._engine.encode_result(lease, result)
        except InvalidArguments as error:
            # The work is done, and doing it again would end the same way.
            raise PermanentFailure(
                f"{error} If nothing reads it, declare the job with @app.job(store_output=False)."
            ) from None
        if type(result) not in _SCALARS and output and self._compared[lease.name] < COMPARED:
            self._compared[lease.name] += 1
            with suppress(Exception):  # A value's own `==` may raise.
                self._compare(spec, lease, result, output)
        return output

    def _compare(self, spec: JobSpec, lease: HeldLease, result: object, output: str) -> None:
        if found := difference(result, spec.codec.decode_output(output), "output", _FIX):
            self._compared[lease.name] = COMPARED
            logger.warning(
                "The output of job %s is stored, but will be read back changed: %s.",
                *(lease.title, found),
                extra=log_fields(lease),
            )
