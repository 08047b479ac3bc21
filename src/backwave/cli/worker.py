"""`backwave worker`."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from backwave.app import App, declarations_of
from backwave.cli.exiting import bound_the_exit, exit_now, flush_or_exit
from backwave.cli.logs import Level, set_up_logging
from backwave.cli.options import AppName
from backwave.cli.targets import load_app, split_app_name
from backwave.core.checks import misspelling_of
from backwave.core.errors import BackwaveError
from backwave.core.groups import WorkerGroup
from backwave.core.phrases import counted, harmless
from backwave.core.queue_patterns import QueuePatterns
from backwave.worker.background_log import logger
from backwave.worker.health import HealthServer, serving_health
from backwave.worker.isolation_settings import MOST_CHILDREN, Isolation
from backwave.worker.plan import Plan
from backwave.worker.process import run_worker
from backwave.worker.process_duties import fill_standard_descriptors, is_init
from backwave.worker.runtime import Worker
from backwave.worker.sharded import worker_for
from backwave.worker.signals import StopSignals, on_signals
from backwave.worker.supervisor.link import SupervisorLink
from backwave.worker.supervisor.parent import Supervisor
from backwave.worker.supervisor.recycling import MIB, RecyclePolicy

_SIZE = re.compile(r"([1-9][0-9]{0,8}) ?(?:[MG]i?B?)?", re.IGNORECASE)


def _mebibytes(text: str) -> int:
    if not (size := _SIZE.fullmatch(text)):
        raise typer.BadParameter("write a whole number of MiB, or a size such as 512M or 2G.")
    return int(size[1]) * (1_024 if "G" in text.upper() else 1)


def _option(metavar: str, text: str, **checks: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **checks)


def worker(
    app: AppName,
    group: Annotated[
        list[str] | None, _option("NAME", "Run only this group. May be given again.")
    ] = None,
    queues: Annotated[
        str | None,
        _option("A,B", "Serve these queues or patterns equally, in place of the group's."),
    ] = None,
    shards: Annotated[
        str | None, _option("A,B", "Serve only these shards, and not every one.")
    ] = None,
    concurrency: Annotated[
        int | None, _option("N", "Jobs at once, in each group of each process.", min=1)
    ] = None,
    processes: Annotated[
        int | None, _option("N", "Run N processes, and replace any that die.", min=1, max=1_024)
    ] = None,
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Run every plain handler in a child process.")
    ] = False,
    children: Annotated[
        int | None,
        _option(
            "N",
            "Child processes for isolated jobs, in each process.  [default: the cores]",
            min=1,
            max=MOST_CHILDREN,
        ),
    ] = None,
    burst: Annotated[
        bool, typer.Option("--burst", help="Exit once nothing is due or running.")
    ] = False,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a Python file changes. For development.")
    ] = False,
    reload_dir: Annotated[
        list[Path] | None,
        _option(
            "FOLDER",
            "Watch this folder, in place of the project's. May be given again.",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    lease: Annotated[
        float | None, _option("SECONDS", "How long a dead worker's jobs wait to run again.")
    ] = None,
    poll_interval: Annotated[
        float | None, _option("SECONDS", "How often to look for jobs when no hint comes.")
    ] = None,
    grace: Annotated[
        float | None, _option("SECONDS", "How long jobs get at shutdown, and past their timeout.")
    ] = None,
    max_jobs: Annotated[
        int | None, _option("N", "Replace a process after it has run N jobs.", min=1)
    ] = None,
    max_memory: Annotated[
        int | None,
        _option("SIZE", "Replace a process past this size: 512M, 2G.", parser=_mebibytes),
    ] = None,
    health_port: Annotated[
        int | None, _option("PORT", "Serve /live and /ready over HTTP.", min=0, max=65_535)
    ] = None,
    health_host: Annotated[
        str, _option("ADDRESS", "Where to serve them: 0.0.0.0 in a container.")
    ] = "127.0.0.1",
    log_level: Annotated[
        Level | None,
        typer.Option(case_sensitive=False, help="The lowest level to log.  [default: info]"),
    ] = None,
) -> None:
    """Run jobs until SIGINT or SIGTERM.

    The first signal gives running jobs their grace, the second interrupts them, and the third
    exits at once. Options that are left out keep the values of the app's groups.
    """
    given: dict[str, object] = {
        "concurrency": concurrency,
        "lease": lease,
        "poll_interval": poll_interval,
        "grace": grace,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    if reload and burst:
        raise typer.BadParameter("--reload never exits, so it does not go with --burst.")
    if reload_dir and not reload:
        raise typer.BadParameter("--reload-dir needs --reload.")
    fill_standard_descriptors()
    link = SupervisorLink.inherited()
    health = None if health_port is None else serving_health(health_host, health_port)
    with _ending(link), health or nullcontext() as server:
        if (processes or max_jobs or max_memory or reload) and not link:
            given |= {"queues": queues, "max_jobs": max_jobs, "max_memory": max_memory}
            given |= {"shards": shards}
            given |= {"children": children, "processes": processes, "log_level": log_level}
            arguments = _arguments(app, group or [], {"burst": burst, "isolate": isolate}, given)
            set_up_logging(log_level)
            if reload:
                split_app_name(app)  # No save would fix that.
                raise typer.Exit(_reload(arguments, processes or 1, reload_dir, server))
            raise typer.Exit(_supervise(arguments, processes or 1, burst, server))

        loaded = _load(app)
        set_up_logging(log_level)
        served = () if queues is None else [queue.strip() for queue in queues.split(",")]
        only = () if shards is None else [shard.strip() for shard in shards.split(",")]
        recycling = RecyclePolicy(max_jobs, max_memory and max_memory * MIB)
        declared = declarations_of(loaded)
        children = children or declared.isolation.children
        isolation = Isolation(loaded, app, children, isolate, processes or 1, recycling.max_bytes)
        running = worker_for(
            replace(declared, isolation=isolation).plan(group or (), served, only, **settings),
            burst=burst,
            stop_when_stuck=True,
            should_recycle=recycling.should_recycle if max_jobs or max_memory else None,
        )
        # Again, since the app's lifespan may be what configures its logging.
        running.on_start.append(lambda: set_up_logging(log_level))
        running.on_start.append(lambda: _log_start(running, app, server))
        if server:
            server.subject = running
        _work(running, link, loaded.close)


@contextmanager
def _ending(link: SupervisorLink | None) -> Iterator[None]:
    status = 0
    try:
        yield
    except typer.Exit as leaving:
        status = leaving.exit_code
        raise
    except BaseException as error:
        status = 1
        if link:
            link.fail(error)
        raise
    finally:
        flush_or_exit(status)


def _load(app: str) -> App:
    """Set the signal handlers, since a container's first process gets no signal without one."""
    with on_signals(sys.exit, sys.exit) if is_init() else nullcontext():
        return load_app(app)


def _arguments(
    app: str, groups: list[str], switches: dict[str, bool], options: dict[str, object]
) -> list[str]:
    """A child's command line."""
    pairs = [*options.items(), *(("group", group) for group in groups)]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in pairs if value is not None]
    return ["worker", *flags, *(f"--{name}" for name, on in switches.items() if on), "--", app]


def _supervise(arguments: list[str], size: int, burst: bool, server: HealthServer | None) -> int:
    supervisor = Supervisor(arguments, size, burst)
    if server:
        server.subject = supervisor
    processes = "1 worker process" if size == 1 else f"{size} worker processes"
    on_start = functools.partial(logger.info, "Supervising %s.%s", processes, _probes(server))
    with StopSignals().counting() as signals:
        return supervisor.run(signals, on_start)


def _reload(
    arguments: list[str], size: int, folders: list[Path] | None, server: HealthServer | None
) -> int:
    # Only this option needs the extra.
    from backwave.worker.supervisor.reloading import Reloader
    from backwave.worker.supervisor.sources import SourceWatcher, project_folders

    with StopSignals().counting() as signals:
        sources = SourceWatcher(folders or project_folders())
        reloader = Reloader(lambda: Supervisor(arguments, size, burst=False), sources)
        if server:
            server.subject = reloader
            logger.info("%s", _probes(server).strip())
        return reloader.run(signals)


def _work(running: Worker, link: SupervisorLink | None, close: Callable[[], None]) -> None:
    if link:
        link.worker = running
        # Report now, or a first job that kills the process would look like a set-up error.
        running.on_start.append(link.report)
        running.on_finish.append(link.report)
    try:
        ended_cleanly = run_worker(running, link.inbox if link else None)
    except BackwaveError as error:
        if error is not running.error:
            raise
        if running.has_started:  # Either way, the worker has logged it.
            exit_now(1)
        raise typer.Exit(1) from None
    close()
    if not ended_cleanly:
        exit_now(0)
    if running.stopping or link:
        bound_the_exit()


def _log_start(running: Worker, app: str, server: HealthServer | None) -> None:
    plan = running.plan
    logger.info(
        "Worker %s runs %s of %s on %s: %s.%s%s",
        plan.claimer.worker,
        counted(len(plan.app_context.jobs), "handler"),
        app,
        plan.app_context.shards.listed([each.app_context for each in plan.each_store()])
        if plan.shards
        else plan.app_context.engine.backend.dialect,
        "; ".join(map(_describe, plan.groups)),
        _isolation(plan),
        _probes(server),
    )
    declared = {spec.queue for spec in plan.app_context.jobs.values()}
    served = QueuePatterns(queue for group in plan.groups for queue in group.policy.queues)
    for queue in served.names:
        if queue not in declared and (meant := misspelling_of(queue, declared)):
            logger.warning("No job is declared on queue %r: did you mean %r?", queue, meant)


def _describe(group: WorkerGroup) -> str:
    slots, queues = counted(group.concurrency, "slot"), ", ".join(group.policy.queues)
    return harmless(f"group {group.name!r} has {slots} for {queues}")


def _isolation(plan: Plan) -> str:
    if not plan.isolated:
        return ""
    children = "1 child process" if plan.children == 1 else f"{plan.children} child processes"
    return f" It isolates {counted(len(plan.isolated), 'handler')} in {children}."


def _probes(server: HealthServer | None) -> str:
    return f" Health checks are at {server.url}/live and /ready." if server else ""
