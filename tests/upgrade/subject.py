"""One application, which the release and today's code both run. It uses the release's API only."""

import asyncio
import io
import threading
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from datetime import timedelta

import backwave
from backwave import App, JobState, PermanentFailure, Strict, WorkerGroup, current_job
from backwave.cli import main
from support.apps import Clock, open_store, working
from support.waiting import wait_until

GROUPS = [
    WorkerGroup("serial", Strict("default"), concurrency=1, poll_interval=0.05),
    WorkerGroup("wide", Strict("wide", "paused", "rated"), concurrency=8, poll_interval=0.05),
]


def names(url):
    """What a test's snippets can use. The clock stands still until they advance it."""
    exits, clock, gate = ExitStack(), Clock(), threading.Event()
    store = exits.enter_context(open_store(url, auto_migrate=False))
    app = App(store, clock=clock, groups=GROUPS)
    ran, observed, mended = [], [], set()

    @app.job("note")
    def note(label: str) -> str:
        ran.append(label)
        return label

    @app.job("hold")
    def hold(label: str) -> None:
        ran.append(label)
        gate.wait()

    @app.job("fail")
    def fail(label: str, for_good: bool = True) -> None:
        if label not in mended:
            raise PermanentFailure(label) if for_good else ValueError(label)
        ran.append(label)

    @app.job("join")
    def join() -> list[str]:
        return sorted(current_job().parent_outputs.values())

    def observe():
        @app.observer("audit", states=[JobState.SUCCEEDED])
        def audit(transition):
            observed.append(transition.job_id)

    def start_worker():
        """Returns what stops it."""
        running = exits.enter_context(ExitStack())
        running.enter_context(working(app))
        running.callback(gate.set)
        return running.close

    def cli(*arguments):
        with redirect_stdout(output := io.StringIO()), redirect_stderr(output):
            status = main([*map(str, arguments)])
        assert status == 0, output.getvalue()
        return output.getvalue()

    def browse(*paths, method="GET"):
        return asyncio.run(_browse(app, method, paths))

    public = {name: getattr(backwave, name) for name in backwave.__all__}
    tools = {"threading": threading, "timedelta": timedelta, "wait_until": wait_until}
    return public | tools | locals() | {"monitor": app.monitor, "admin": app.admin}


async def _browse(app, method, paths):
    import httpx  # Only here, as few tests need these two and both are slow to import.

    from backwave.dashboard import Dashboard

    site, origin = Dashboard(app, authorize=lambda request: True), "http://localhost"
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(site), base_url=origin, follow_redirects=True
    ) as client:
        replies = [await client.request(method, p, headers={"Origin": origin}) for p in paths]
    return [reply.raise_for_status().text for reply in replies]
