"""One claim, gone through job by job: what waited, what ran and what the rules left at each."""

from collections.abc import Iterator

from simulation.ledger import Call, Job, Ledger


def age(job: Job) -> tuple[int, int]:
    return job.row.due_at, job.row.id


class Replay:
    """It begins as things stood before the claim, and `start` moves it on by one job."""

    def __init__(self, ledger: Ledger, call: Call) -> None:
        self.ledger = ledger
        self.now, self.claimer, self.request = call.args
        self.answer = call.answer
        self.taken = [ledger.jobs[lease.id] for lease in call.answer.leases]
        others = [job for job in ledger.unfinished.values() if job not in self.taken]
        self.running = [job for job in others if job.row.state == "leased"]
        pending = (job for job in others if job.row.state == "pending")
        self.waiting = [*self.taken, *(job for job in pending if job.row.due_at <= self.now)]
        """Due, and not started yet."""

    def start(self, job: Job) -> None:
        self.waiting.remove(job)
        self.running.append(job)
        self.ledger.note_start(job, self.now)

    def of_queue(self, queue: str) -> Iterator[Job]:
        return (job for job in self.waiting if job.ticket.queue == queue)

    def is_suspect(self, job: Job) -> bool:
        return job.history[-2 if job in self.taken else -1].cause == "lease_expired"

    def is_last_chance(self, job: Job) -> bool:
        return self.is_suspect(job) and job.row.failures + 1 >= job.max_attempts

    def may_run(self, job: Job) -> bool:
        """Whether an ordinary claim of this worker would start the job, if no rule held it."""
        return (
            job.ticket.name in self.claimer.max_attempts
            and not job.has_expired(self.now)
            and not self.is_last_chance(job)
            and not (self.is_suspect(job) and self.request.suspects == "none")
        )

    def has_key_rules(self, job: Job) -> bool:
        rules = self.ledger.rules[job.ticket.queue]
        return bool(job.ticket.limit_key and (rules.get("key_limit") or rules.get("key_rate")))

    def running_of_key(self, job: Job) -> int:
        return sum(other.key == job.key for other in self.running)

    def has_key_room(self, job: Job) -> bool:
        if not self.has_key_rules(job):
            return True
        limit = self.ledger.rules[job.ticket.queue].get("key_limit")
        rate = self.ledger.key_rates.get(job.ticket.queue)
        return not (limit and self.running_of_key(job) >= limit) and not (
            rate and rate.surely_left(self.now, job.ticket.limit_key) <= 0
        )

    def has_order_key(self, job: Job) -> bool:
        """True only where the ledger leaves no doubt that the job holds it, or needs none."""
        if not job.ticket.order_key or job in self.taken:
            return True
        if not job.was_retried and job.row.attempt:
            return True  # It has run, and keeps the key through its retries.
        if self.answer.unsettled:
            return False  # A worker may have yet to pass the key on.
        key = job.ticket.queue, job.ticket.order_key
        jobs = self.ledger.unfinished.values()
        line = [other for other in jobs if (other.ticket.queue, other.ticket.order_key) == key]
        # A job that an operator has put back may be ahead of the first of the others, or behind it.
        return all(
            other is job
            or (other.row.id > job.row.id and not (other.was_retried or job.was_retried))
            for other in line
        )
