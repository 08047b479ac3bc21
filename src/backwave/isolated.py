"""The program of a worker's child process, which runs isolated jobs."""

import io
import sys

from backwave.app import App, declarations_of
from backwave.core.errors import ConfigurationError
from backwave.core.failures import describe
from backwave.declarations import Declarations
from backwave.platforms import inherited_sockets
from backwave.platforms.trees import enable_stack_dumps
from backwave.worker.isolation import wire
from backwave.worker.isolation.runner import Runner
from backwave.worker.isolation.source import AppSource
from backwave.worker.isolation.worker_link import WorkerLink
from backwave.worker.signals import on_signals


def main() -> None:
    link = WorkerLink(*map(wire.Link, inherited_sockets(map(int, sys.argv[1:]))))
    runner = Runner(link)
    if not isinstance(load := link.next_order(), wire.Load):
        return
    load.source.enter()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Otherwise a kill would lose buffered output.
    try:
        plan = _load(load.source).plan()
    except BaseException as error:
        why = str(error) if isinstance(error, ConfigurationError) else describe(error)
        job = load.source.isolated[0]
        link.send(
            wire.Refused(f"Job {job!r} needs a child process, which cannot load the app. {why}")
        )
        return
    enable_stack_dumps(load.dump_descriptors)
    # When a whole service is signalled, the worker still decides how long each job gets.
    with on_signals(_ignore, _ignore):
        runner.run(plan, load.worker)


def _load(source: AppSource) -> Declarations:
    if source.databases is not None:
        from backwave.contrib.django.project import boot

        boot(source.databases)
    app = source.import_app()
    if not isinstance(app, App):
        raise ConfigurationError(f"There, {source.app} is no App: build it as it is imported.")
    declarations, error = declarations_of(app), source.import_modules()
    jobs, hooks = declarations.app_context.jobs, declarations.around
    if not jobs.keys() >= {*source.jobs} or len(hooks) < source.hooks:
        source.import_main()
    lacking = [f"job {name!r}" for name in source.isolated if name not in jobs]
    if len(hooks) < source.hooks:
        lacking.append("one of its around_job hooks")
    if lacking:
        raise ConfigurationError(
            f"Once imported, {source.app} lacks {lacking[0]}: declare that at the top level of a "
            "module, not in a function that only the worker calls."
            + (f" An import met {describe(error)}" if error else "")
        )
    return declarations


def _ignore() -> None:
    pass
