"""Testing an app's jobs on a virtual clock, with no database and no worker process."""

from backwave.testing.harness import Harness
from backwave.testing.ledger import EnqueuedCall

__all__ = ["EnqueuedCall", "Harness"]
