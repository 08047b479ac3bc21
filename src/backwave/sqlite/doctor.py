"""The checks of a SQLite file."""

import os
from functools import partial

from backwave.core.errors import StoreUnavailable
from backwave.platforms import who_has_open
from backwave.sqlite.connections import Connections
from backwave.store.findings import Check, Finding
from backwave.store.scripts import Script

LOCK_PATIENCE = 3.0
MAX_WAL_BYTES = 256 * 2**20
MAX_FREE_BYTES = 256 * 2**20


def checks(connections: Connections) -> dict[str, Check]:
    return {
        "rights": partial(_rights, connections.path),
        "hints": lambda: [Finding("Workers watch the file itself, so they need no hints.")],
        "clock": lambda: [Finding("Every process reads this host's clock.")],
        "transactions": partial(_transactions, connections),
        "bloat": partial(_bloat, connections),
    }


def _rights(path: str) -> list[Finding]:
    places = (path, f"{path}-wal", f"{path}-shm", os.path.dirname(path))
    return [
        Finding(
            f"This user cannot write {place}.", "Change its owner or mode, or run as its owner."
        )
        for place in places
        if os.path.exists(place) and not os.access(place, os.W_OK)
    ] or [Finding("This user can write the file and its folder.")]


def _transactions(connections: Connections) -> list[Finding]:
    def nothing() -> Script[None]:
        yield "SELECT 1", ()

    findings = []
    try:
        connections.write(nothing, LOCK_PATIENCE)
    except StoreUnavailable:
        findings.append(
            Finding(
                f"A transaction has held the write lock for over {LOCK_PATIENCE:g} s, and workers "
                "wait for it.",
                f"End it. {who_has_open(connections.path)} lists the processes that have the "
                "file open.",
            )
        )
    log = f"{connections.path}-wal"
    if os.path.exists(log) and (size := os.path.getsize(log)) > MAX_WAL_BYTES:
        findings.append(
            Finding(
                f"The write-ahead log has grown to {size / 2**20:,.0f} MiB: an old reader may be "
                "keeping it from being reused.",
                "End that reader, then run PRAGMA wal_checkpoint(TRUNCATE).",
            )
        )
    return findings or [Finding("The write lock is free, and the log is small.")]


def _bloat(connections: Connections) -> list[Finding]:
    [(free, size)] = connections.query(
        "SELECT freelist_count * page_size, page_count * page_size "
        "FROM pragma_freelist_count, pragma_page_count, pragma_page_size"
    )
    message = f"{free / 2**20:,.0f} of the file's {size / 2**20:,.0f} MiB are free space."
    if free > max(MAX_FREE_BYTES, size / 2):
        return [Finding(message, "Stop the workers, and run VACUUM on the file.")]
    return [Finding(message)]
