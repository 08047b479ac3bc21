"""After each store call: read the tables, work out what moved, and have the checks judge it."""

import json
from typing import Any

from backwave.core.states import FAILURES
from simulation.checks import claims, durable, enqueues, expiry, leases, lifecycle, relations
from simulation.databases import Database, Entry, Row, entries
from simulation.ledger import FINAL, OBSERVED, Attempt, Call, Job, Ledger, Move
from simulation.meters import set_meter
from simulation.timeline import Timeline, fail

_TIMED = ("enqueue", "claim", "tidy")
"""The calls whose instant can end a key's term or a rate's window."""


class Audit:
    def __init__(self, ledger: Ledger, database: Database, timeline: Timeline) -> None:
        self._ledger = ledger
        self._database = database
        self._timeline = timeline
        self._rows: set[tuple[Any, ...]] = set()
        self._woken: list[Job] = []

    def after(self, call: Call) -> list[Move]:
        ledger = self._ledger
        if call.method in _TIMED:
            ledger.latest = max(ledger.latest, call.now)
        if call.method in ("signal", "settle"):
            ledger.furthest = max(ledger.furthest, call.now)
        if call.method == "signal":
            durable.check_signal(ledger, call)
        rows = self._changed_rows(call) if self._database.changed else []
        moves = []
        if call.method == "reap":
            moves = self._judge(call, [self._before_expiry(row) for row in rows if self._ran(row)])
        moves += self._judge(call, rows)
        match call.method:
            case "claim":
                claims.check_claim(ledger, call, moves)
            case "report" | "heartbeat" | "complete":
                leases.check_answer(ledger, call, moves)
            case "reap":
                expiry.check_reap(ledger, call)
            case "retry" | "restart":
                if call.method == "restart":
                    durable.note_restart(ledger, call, self._database)
                relations.check_retry(ledger, call, moves)
                durable.check_retry(ledger, moves)
            case "save_checkpoints":
                durable.check_save(ledger, call, self._database)
            case "wait":
                durable.check_wait(ledger, call, moves, self._database)
            case "settle":
                durable.check_settle(ledger, call, self._database, self._timeline.now)
            case "cancel":
                lifecycle.check_cancel(ledger, call, self._timeline.now)
            case "set_priority":
                lifecycle.check_set_priority(ledger, call)
            case "change_queue":
                ledger.note_rules(*call.args[1:])
            case "change_budget":
                _, name, changes = call.args
                set_meter(ledger.budgets, name, changes["amount"], changes["per"])
            case "announce":
                worker = call.args[0]
                queues = {queue for group in worker.groups for queue in group.queues}
                ledger.workers[worker.id] = queues, worker.names
            case "retire":
                ledger.workers.pop(call.args[0], None)
        return moves

    def _judge(self, call: Call, rows: list[Row]) -> list[Move]:
        ledger = self._ledger
        moves = [move for row in rows if (move := self._move(call, row))]
        while self._woken:
            durable.check_wake_up(ledger, self._woken.pop())
        if call.method == "enqueue":
            enqueues.check_enqueue(ledger, call)
        if call.method == "reap":
            leases.note_neighbours(ledger, moves)
        for move in moves:
            lifecycle.check_move(ledger, call, move)
            relations.check_move(ledger, call, move)
            expiry.check_move(ledger, call, move)
            if move.before and move.before.state == "leased":
                leases.check_outcome(ledger, call, move, self._timeline.now)
            self._note(move)
        return moves

    def _changed_rows(self, call: Call) -> list[Row]:
        ledger, read = self._ledger, self._database.rows()
        rows = set(read)
        changed, gone = rows - self._rows, self._rows - rows
        self._rows = rows
        if changed and len({row[0] for row in read}) < len(read):
            fail("A job is stored as finished and as unfinished at once.")
        removed = [ledger.jobs[i] for i in sorted({r[0] for r in gone} - {r[0] for r in changed})]
        for job in removed:
            job.purged = True
        for job in removed:
            lifecycle.check_removal(ledger, call, job)
            durable.check_removal(ledger, job)
            ledger.seen["purged"] += 1
        return [Row(*row) for row in sorted(changed)]

    def _ran(self, row: Row) -> bool:
        return self._ledger.jobs[row.id].row.state == "leased"

    def _before_expiry(self, row: Row) -> Row:
        """One reap can put a job back and then cancel it as expired. This is the row between."""
        if row.state != "cancelled" or entries(row)[-1].cause:
            return row
        history = [*self._ledger.jobs[row.id].history, entries(row)[-2]]
        kept = _trimmed(history, self._ledger.scenario.bounds.max_transitions_per_job)
        return row._replace(state="pending", history=json.dumps(kept))

    def _move(self, call: Call, row: Row) -> Move | None:
        ledger = self._ledger
        if job := ledger.jobs.get(row.id):
            before, job.row = job.row, row
            if before.history == row.history:
                verdicts = (verdict for _, _, verdict in enqueues.asked(ledger, call))
                if job.ticket.debounce_key and row.id in verdicts:
                    before = before._replace(due_at=row.due_at)  # `check_enqueue` judges that.
                if durable.is_wake_up(call, job, before):
                    self._woken.append(job)
                elif before != row:
                    leases.check_renewal(call, job, before)
                return None
        else:
            before, job = None, self._admit(call, row)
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

    def _admit(self, call: Call, row: Row) -> Job:
        name, queue, payload, tick = self._database.anchor(row.id)
        # The payload may already be that of a later ticket of the same call.
        asked = {job_id: ticket for ticket, job_id, _ in enqueues.asked(self._ledger, call)}
        ticket = asked.get(row.id) or self._ledger.tickets[json.loads(payload)["ticket"]]
        job = self._ledger.jobs[row.id] = Job(ticket, row, tick, ticket.priority, ticket, call.now)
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
