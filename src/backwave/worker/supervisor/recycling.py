"""Deciding when to replace a child with a fresh one."""

from dataclasses import dataclass

from backwave.platforms import peak_memory
from backwave.worker.background_log import logger

MIB = 2**20


@dataclass(frozen=True)
class RecyclePolicy:
    """It is asked only when an attempt ends, so a limit that is too low still lets jobs run."""

    max_jobs: int | None
    max_bytes: int | None

    def should_recycle(self, ended: int) -> bool:
        if self.max_jobs and ended >= self.max_jobs:
            reason = f"--max-jobs is {self.max_jobs}"
        elif self.max_bytes and (peak := peak_memory()) > self.max_bytes:
            reason = (
                f"it has used {peak / MIB:.0f} MiB, and --max-memory is {self.max_bytes // MIB}"
            )
        else:
            return False
        logger.info("A new process replaces this one once its jobs have ended: %s.", reason)
        return True
