"""The monitor's calls: each checks what it is given, asks the reader, and builds the views."""

from datetime import timedelta

from backwave.core import views
from backwave.core.checks import check_count, check_text, nearest
from backwave.core.durable_views import CheckpointInfo, SignalInfo, TreeNode
from backwave.core.errors import InvalidArguments, NotFound
from backwave.core.instants import DAY, MINUTE, Duration, as_datetime, span
from backwave.core.results import JobId, job_id_of
from backwave.core.settings import HistoryPolicy
from backwave.core.states import JobState
from backwave.core.workflow_ids import WorkflowId, workflow_id_of
from backwave.jobs.app_context import AppContext
from backwave.jobs.shards import on_its_shard
from backwave.monitor import checkpoints, listed, reasons, showing, trees
from backwave.monitor.holds import Survey
from backwave.store.async_wrappers import awaitable
from backwave.store.filters import matching
from backwave.store.reader import NEWEST, Reader
from backwave.store.reader_rows import ActivityRow, JobRow


class Monitor:
    """`app.monitor` reads jobs, queues and workers. It takes no lock, and needs no jobs' code.

    Every `limit` is lowered to `Bounds.max_page_size`. A workflow's id is that of its first step,
    and the result of `enqueue_workflow` works in its place.
    """

    def __init__(self, app_context: AppContext) -> None:
        self._app_context = app_context

    @property
    def history_policy(self) -> HistoryPolicy:
        """How much of each job's past this app's store records."""
        return self._app_context.store.history

    @on_its_shard
    def job(self, job_id: JobId) -> views.JobInfo | None:
        """The job, or None if there is none with that id."""
        found = self._reader.jobs([job_id_of(job_id)], whole=True)
        return showing.job(found[0], self._app_context) if found else None

    @on_its_shard
    def history(self, job_id: JobId) -> list[views.Transition]:
        """The job's recorded transitions, oldest first. Empty if there is no such job."""
        job_id = job_id_of(job_id)
        found = self._reader.history(job_id)
        return showing.transitions(self._app_context.shard, job_id, *found) if found else []

    def jobs(
        self,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
        tag: str | None = None,
        limit: int = 50,
        before: JobId | None = None,
        *,
        error: str | None = None,
        whole: bool = False,
    ) -> list[views.JobInfo]:
        """The jobs that match every filter given, newest first.

        Args:
            state: Only jobs in this state.
            queue: Only jobs in this queue.
            name: Only jobs with this wire name.
            tag: Only jobs with this tag.
            limit: The size of the page, 50 by default.
            before: For the next page, pass the last id of this one.
            error: Only the dead letters of the `ErrorGroup` that has this `error`.
            whole: Read all arguments and outputs now. By default, one over about 2 kB is read when
                it is first used, which blocks, and raises `NotFound` if the job has been purged.
        """
        match = matching(state, queue, name, tag, error)
        found = self._reader.page(match, _cursor(before), self._page_size(limit), whole)
        return self._listed(found, whole)

    def counts(
        self, queue: str | None = None, *, name: str | None = None, tag: str | None = None
    ) -> dict[JobState, int]:
        """The exact number of stored jobs in each state.

        Args:
            queue: Count only this queue's jobs.
            name: Count only the jobs with this wire name.
            tag: Count only the jobs with this tag. That costs a lookup for each of them.
        """
        return self._reader.counts(matching(queue=queue, name=name, tag=tag))

    @on_its_shard
    def why(self, job_id: JobId) -> list[views.Reason]:
        """Everything that keeps a job from running. Empty if it is running or final.

        A job that has expired keeps that as its reason. Raises `NotFound` if there is no such job.
        """
        reader, now = self._reader, self._app_context.now()
        return reasons.explain(reader, now, reader.existing(job_id))

    @on_its_shard
    def checkpoints(self, job_id: JobId, key: str | None = None) -> list[CheckpointInfo]:
        """The job's steps and waits, oldest first. Empty if there is no such job.

        Values over about 2 kB are left out, unless `key` asks for that one checkpoint.
        """
        job_id, reader = job_id_of(job_id), self._reader
        key = None if key is None else check_text(key, "key", None)
        rows = self._app_context.engine.backend.checkpoints(job_id, key)
        if not rows or (state := reader.states([job_id]).get(job_id)) is None:
            return []
        counts = reader.durable.counts([job_id] if any(row.children for row in rows) else [])
        return [checkpoints.checkpoint(row, state, counts[row.id]) for row in rows]

    @on_its_shard
    def signals(self, job_id: JobId, name: str | None = None) -> list[SignalInfo]:
        """The signals that the job was sent, received or not, oldest first.

        Values over about 2 kB are left out, unless `name` asks for that one signal.
        """
        job_id = job_id_of(job_id)
        name = None if name is None else check_text(name, "name", None)
        if not (rows := self._reader.durable.signals(job_id, name)):
            return []
        return checkpoints.signals(rows, self._app_context.engine.backend.checkpoints(job_id, name))

    @on_its_shard
    def tree(self, job_id: JobId, limit: int = 20) -> TreeNode:
        """The root of the job's tree, with the first `limit` children of each gather below it.

        It holds at most `Bounds.max_page_size` jobs, nearest the root first, and always this job
        and those above it. Its counts cover every child. An unknown job raises `NotFound`.
        """
        reader, most = self._reader, self._app_context.engine.bounds.max_page_size
        return trees.tree(reader, reader.existing(job_id), self._page_size(limit), most)

    @on_its_shard
    def children(
        self,
        job_id: JobId,
        key: str,
        state: JobState | str | None = None,
        limit: int = 50,
        after: JobId | None = None,
        *,
        whole: bool = False,
    ) -> list[views.JobInfo]:
        """The children of one of the job's gathers, in the order of their calls.

        Args:
            job_id: The parent. Raises `NotFound` if there is no such job.
            key: The gather's key. Raises `NotFound` if there is no such gather.
            state: Only children in this state.
            limit: The size of the page, 50 by default.
            after: For the next page, pass the last id of this one.
            whole: See `jobs`.
        """
        reader, key = self._reader, check_text(key, "key", None)
        only = None if state is None else min(matching(state).states)
        job_id = reader.existing(job_id).id
        gathers = {each.key: each.id for each in reader.durable.gathers([job_id])}
        if key not in gathers:
            raise NotFound(f"Job {job_id} has no gather {key!r}: {nearest(key, gathers)}")
        start = 0 if after is None else _cursor(after)
        ids = reader.durable.children(job_id, gathers[key], self._page_size(limit), start, only)
        return self._listed(reader.jobs(ids, whole)[::-1], whole)

    def queues(self) -> list[views.QueueInfo]:
        """Every queue that has jobs, settings or a live worker, by name."""
        reader, now = self._reader, self._app_context.now()
        return showing.queues(
            now, reader.depths(now), reader.totals(), reader.rules(), self._workers({})
        )

    def holds(self, queue: str | None = None) -> list[views.Hold]:
        """Why jobs of this queue, or of any, are not running. It gives the reasons of `why`."""
        reader, now = self._reader, self._app_context.now()
        return Survey(reader, now, reader.cohorts(now)).holds(matching(queue=queue).queue)

    def backlogs(
        self, queue: str, key: str | None = None, limit: int = 50
    ) -> list[views.KeyBacklog]:
        """The queue's unfinished jobs by limit key, such as a tenant, longest wait first.

        Args:
            queue: It need not be fair, or have a key limit.
            key: Only this limit key.
            limit: The most keys to return, 50 by default.
        """
        queue, now = check_text(queue, "queue", None), self._app_context.now()
        key = None if key is None else check_text(key, "key", None)
        rows = self._reader.keys(now, queue, key, self._page_size(limit))
        return [showing.key_backlog(now, row) for row in rows]

    def actions(
        self, subject: str | None = None, limit: int = 50, before: int | None = None
    ) -> list[views.ActionInfo]:
        """What operators did from the dashboard or the command line, newest first.

        Args:
            subject: Only the actions on this, such as `"job 7"` or `"queue emails"`.
            limit: The size of the page, 50 by default.
            before: For the next page, pass the last id of this one.
        """
        subject = None if subject is None else check_text(subject, "subject", None)
        log = self._app_context.engine.backend.actions
        return [*map(showing.action, log.newest(subject, _cursor(before), self._page_size(limit)))]

    def budgets(self) -> list[views.BudgetInfo]:
        """The budgets that are set or declared, by name, with what has been spent of each."""
        reader = self._reader
        return showing.budgets(reader.budgets(), reader.backlogs.spent(self._app_context.now()))

    def expired(self, over: Duration = timedelta(minutes=5)) -> dict[str, int]:
        """How many jobs expired in the last `over`, for each queue in which any did."""
        return self._reader.expired(self._app_context.now() - span(over, "over"))

    def workers(self) -> list[views.WorkerInfo]:
        """The live workers. One that was killed may stay listed for half a minute."""
        running = self._reader.running()
        return self._workers({x: sum(y.jobs for y in own) for x, own in running.items()})

    def activity(
        self,
        queue: str | None = None,
        *,
        over: Duration = timedelta(hours=1),
        step: Duration = timedelta(minutes=1),
    ) -> list[views.Activity]:
        """Throughput, failures and waiting time over a recent period, oldest first.

        Args:
            queue: Only this queue. By default, all queues together.
            over: How far to look back, in seconds or as a `timedelta`. The default is an hour, and
                only a day is kept.
            step: The length of each entry, a minute by default. It must be whole minutes. Quiet
                steps are included, and the last is still under way.
        """
        length = span(step, "step")
        if not length or length % MINUTE:
            raise InvalidArguments("step must be a whole number of minutes.")
        count = max(1, -(-min(span(over, "over"), DAY) // length))
        end = (self._app_context.now() // length + 1) * length
        starts = range(end - count * length, end, length)
        found = self._reader.activity(matching(queue=queue).queue, starts[0], length)
        steps = {each.at: each for each in found}
        return [showing.activity(steps.get(at, ActivityRow(at))) for at in starts]

    def errors(
        self,
        queue: str | None = None,
        name: str | None = None,
        limit: int = 50,
        *,
        tag: str | None = None,
    ) -> list[views.ErrorGroup]:
        """The dead letters, grouped by wire name and error, largest group first.

        Args:
            queue: Only dead letters in this queue.
            name: Only those with this wire name.
            limit: The most groups to return, 50 by default.
            tag: Only those with this tag.
        """
        found = self._reader.errors(
            matching(queue=queue, name=name, tag=tag), self._page_size(limit)
        )
        return [
            views.ErrorGroup(
                name=name,
                error=error,
                example=example,
                count=count,
                last_at=as_datetime(at),
                last_job_id=job_id,
            )
            for name, error, example, count, at, job_id in found
        ]

    def workflows(self, limit: int = 50, before: int | None = None) -> list[views.WorkflowInfo]:
        """The workflows, newest first. For the next page, pass the last one's id as `before`."""
        return showing.workflows(self._reader.workflows(1, _cursor(before), self._page_size(limit)))

    @on_its_shard
    def workflow(self, workflow: WorkflowId) -> views.WorkflowInfo | None:
        """The workflow with this id, or the one that `enqueue_workflow` stored. Else None."""
        workflow_id = workflow_id_of(workflow)
        found = self._reader.workflows(workflow_id, min(workflow_id + 1, NEWEST), 1)
        return showing.workflows(found)[0] if found else None

    @on_its_shard
    def steps(self, workflow: WorkflowId) -> list[views.StepInfo]:
        """All of a workflow's jobs, parents first. Empty if there is no such workflow."""
        return self._reader.steps(workflow_id_of(workflow))

    def observers(self) -> list[views.ObserverInfo]:
        """Every stored subscription, whichever app made it, by name."""
        return [
            views.ObserverInfo(name=name, states=tuple(states), backlog=backlog, most_tries=tries)
            for name, states, backlog, tries in self._reader.observers()
        ]

    def known(self) -> views.Known:
        """The wire names and queues that are worth offering in a filter or a suggestion."""
        reader = self._reader
        unfinished = sorted(reader.unfinished_kinds())
        kinds = unfinished + [(total.name, total.queue) for total in reader.totals()]
        kinds += [(name, spec.queue) for name, spec in self._app_context.jobs.items()]
        names, queues = {name for name, _ in kinds}, {queue for _, queue in kinds}
        for worker in self._workers({}):
            names.update(worker.names)
            queues.update(worker.queues)
        queues.update(reader.rules())
        return views.Known(tuple(sorted(names)), tuple(sorted(queues)), tuple(unfinished))

    ajob = awaitable(job)
    ahistory = awaitable(history)
    ajobs = awaitable(jobs)
    acounts = awaitable(counts)
    awhy = awaitable(why)
    acheckpoints = awaitable(checkpoints)
    asignals = awaitable(signals)
    atree = awaitable(tree)
    achildren = awaitable(children)
    aqueues = awaitable(queues)
    aholds = awaitable(holds)
    abacklogs = awaitable(backlogs)
    aactions = awaitable(actions)
    abudgets = awaitable(budgets)
    aexpired = awaitable(expired)
    aworkers = awaitable(workers)
    aactivity = awaitable(activity)
    aerrors = awaitable(errors)
    aworkflows = awaitable(workflows)
    aworkflow = awaitable(workflow)
    asteps = awaitable(steps)
    aobservers = awaitable(observers)
    aknown = awaitable(known)

    @property
    def _reader(self) -> Reader:
        return self._app_context.engine.backend.reader

    def _listed(self, rows: list[JobRow], whole: bool) -> list[views.JobInfo]:
        if whole:
            return [showing.job(row, self._app_context) for row in rows]
        return [listed.job(row, self._app_context, self._reader) for row in rows]

    def _workers(self, running: dict[str, int]) -> list[views.WorkerInfo]:
        present = self._reader.workers(self._app_context.now())
        return [showing.worker(each, running.get(each.id, 0)) for each in present]

    def _page_size(self, limit: int) -> int:
        most = self._app_context.engine.bounds.max_page_size
        return check_count(min(limit, most) if isinstance(limit, int) else limit, "limit")


def _cursor(before: JobId | None) -> int:
    if before is None or (isinstance(before, int) and before > NEWEST):
        return NEWEST
    return job_id_of(before)
