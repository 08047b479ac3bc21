"""Noticing a schema that was migrated, under a running worker, past what this release works on."""

from collections.abc import Callable, Sequence

from backwave.core.errors import SchemaError
from backwave.core.groups import WorkerGroup
from backwave.core.instants import span
from backwave.core.messages import MaintenanceDone, MaintenanceSpec
from backwave.store.engine import Engine
from backwave.worker.background_log import logger


class Verifying:
    def __init__(
        self, engine: Engine, groups: Sequence[WorkerGroup], fail: Callable[[SchemaError], None]
    ) -> None:
        self.spec = MaintenanceSpec(
            "verify", min(span(group.lease, "lease") for group in groups) // 2
        )
        self._engine = engine
        self._fail = fail
        self._just_opened = True

    def perform(self) -> MaintenanceDone:
        if self._just_opened:
            self._just_opened = False
        else:
            try:
                self._engine.raw_backend.open(auto_migrate=False)
            except SchemaError as error:
                logger.error("%s The worker stops.", error)
                self._fail(error)
        return MaintenanceDone(self.spec)
