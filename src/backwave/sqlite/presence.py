"""Whether a worker is alive. It does not write to say so, as an idle one takes no write lock."""

import os
import socket

from backwave.platforms import process_exists
from backwave.store.rows import Presence

announced_here: set[str] = set()
"""Tells this process's workers from those of an earlier one with its id, as in a container."""


def is_alive(presence: Presence) -> bool:
    """A worker in another container cannot be checked, so it is assumed to be alive."""
    if not is_visible(presence):
        return True
    if presence.pid == os.getpid():
        return presence.id in announced_here
    return process_exists(presence.pid)


def is_visible(presence: Presence) -> bool:
    return presence.host == socket.gethostname()
