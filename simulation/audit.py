"""After each store call: read the tables, work out what moved, and have the checks judge it."""

import json
from typing import Any

from backwave.core.states import FAILURES
from simulation.checks import claims, leases, lifecycle, relations
from simulation.databases import Database, Entry, Row, entries
from simulation.ledger import FINAL, OBSERVED, Attempt, Call, Job, Ledger, Move
from simulation.timeline import Timeline, fail

_TIMED = ("enqueue", "claim", "tidy")
"""The calls whose instant can end a key's term or a rate's window."""


class Audit:
    def __init__(self, ledger: Ledger, database: Database, timeline: Timeline) -> None:
        self._ledger = ledger
        self._database = database
        self._timeline = timeline
        self._rows: set[tuple[Any, ...]] = set()

    def after(self, call: Call) -> list[Move]:
        ledger = self._ledger
        if call.method in _TIMED:
            ledger.latest = max(ledger.latest, call.now)
        moves = self._compare(call) if self._database.changed else []
        if call.method == "reap":
            leases.note_neighbours(ledger, moves)
        for move in moves:
            lifecycle.check_move(ledger, call, move)
            relations.check_move(ledger, call, move)
            if move.before and move.before.state == "leased":
                leases.check_outcome(ledger, call, move, self._timeline.now)
            self._note(move)
        match call.method:
            case "claim":
                claims.check_claim(ledger, call, moves)
            case "report" | "heartbeat" | "complete":
                leases.check_answer(ledger, call, moves)
            case "retry" if moves:
                relations.check_retry(ledger, moves)
            case "cancel":
                lifecycle.check_cancel(ledger, call, self._timeline.now)
            case "change_queue":
                _, queue, changes = call.args
                ledger.rules[queue].update(changes)
                if "rate" in changes:
                    ledger.starts[queue].clear()
        return moves

    def _compare(self, call: Call) -> list[Move]:
        ledger, read = self._ledger, self._database.rows()
        rows = set(read)
        changed, gone = rows - self._rows, self._rows - rows
        self._rows = rows
        if changed and len({row[0] for row in read}) < len(read):
            fail("A job is stored as finished and as unfinished at once.")
        moves = [self._move(call, Row(*row)) for row in sorted(changed)]
        removed = [ledger.jobs[i] for i in sorted({r[0] for r in gone} - {r[0] for r in changed})]
        for job in removed:
            job.purged = True
        for job in removed:
            lifecycle.check_removal(ledger, call, job)
            ledger.seen["purged"] += 1
        return [move for move in moves if move]

    def _move(self, call: Call, row: Row) -> Move | None:
        ledger = self._ledger
        if job := ledger.jobs.get(row.id):
            before, job.row = job.row, row
            if before.history == row.history:
                leases.check_renewal(call, job, before)
                return None
        else:
            before, job = None, self._admit(row)
        history = entries(row)
        job.history += history[-1:]
        if job.purged or history != _trimmed(
            job.history, ledger.scenario.bounds.max_transitions_per_job
        ):
            fail(f"{call.method} left {job} with the history {history}, not {job.history}.")
        if row.state in FINAL:
            ledger.unfinished.pop(row.id, None)
        else:
            ledger.unfinished[row.id] = job
        return Move(job, before, history[-1])

    def _admit(self, row: Row) -> Job:
        name, queue, payload, tick = self._database.anchor(row.id)
        ticket = self._ledger.tickets[json.loads(payload)["ticket"]]
        job = self._ledger.jobs[row.id] = Job(ticket, row, tick)
        ticket.jobs.append(job)
        if (name, queue) != (ticket.name, ticket.queue):
            fail(f"{job} of queue {ticket.queue} was stored as {name} of queue {queue}.")
        return job

    def _note(self, move: Move) -> None:
        ledger, (job, _, entry) = self._ledger, move
        ledger.seen[f"{entry.state}: {entry.cause}" if entry.cause else entry.state] += 1
        if entry.state == "leased":
            suspect = job.history[-2].cause == "lease_expired"
            last_chance = suspect and job.row.failures + 1 >= job.max_attempts
            ledger.attempts[job.row.id, entry.attempt] = Attempt(suspect, last_chance)
            ledger.seen["last chance"] += last_chance
        if entry.state in FINAL:
            job.cancel_asked_at = None
        if entry.state in OBSERVED:
            ledger.undelivered.add((job.row.id, entry.at, entry.state, entry.attempt))


def _trimmed(history: list[Entry], keep: int) -> list[Entry]:
    """The newest entries. The latest failure before the last entry is never among the lost."""
    failures = [n for n, entry in enumerate(history[:-1]) if entry.cause in FAILURES]
    if keep > 2 and failures and failures[-1] < len(history) - keep:
        return [history[failures[-1]], *history[1 - keep :]]
    return history[-keep:]
