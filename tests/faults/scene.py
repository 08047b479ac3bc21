"""A test's view of a database, of the workers that it starts there, and of their marks."""

import re
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection

import psutil

from backwave import App, JobState
from support.apps import open_store
from support.waiting import wait_until
from tests.faults.subject import declare

APP = "tests.faults.subject:app"


class Scene:
    def __init__(self, url, processes):
        self.url = url
        self.processes = processes
        self.store = open_store(url)
        self.app = App(self.store)
        self.jobs = declare(self.app)
        self._marks = processes.folder / "marks"
        self._marks.touch()

    def __enter__(self):
        self.app.monitor.counts()  # Migrates.
        return self

    def __exit__(self, *exc_info):
        self.store.close()

    def worker(self, *options, url=None, poll=0.1, **env):
        options = ("--poll-interval", poll, *options)
        return self.processes.worker(APP, *options, DATABASE_URL=url or self.url, **env)

    def marks(self, tag, event="start"):
        """The ids of the processes that have made this mark, in order."""
        lines = map(str.split, self._marks.read_text().splitlines())
        return [int(line[2]) for line in lines if line[:2] == [tag, event]]

    def marked(self, tag, event="start", times=1):
        wait_until(lambda: len(self.marks(tag, event)) >= times)
        return self.marks(tag, event)

    def release(self, tag, pid=None):
        """Let held handlers end: everywhere, or in one process."""
        (self.processes.folder / (f"{tag}-{pid}" if pid else tag)).touch()

    def freeze(self, process):
        """SIGSTOP it, at a moment when it does not hold a SQLite file's one write lock."""
        if not self.url.startswith("sqlite"):
            process.send_signal(signal.SIGSTOP)
            return
        with closing(sqlite3.connect(self.url.removeprefix("sqlite:///"), timeout=60)) as file:
            file.execute("BEGIN IMMEDIATE")
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)

    def outlives(self, result, length):
        """Wait until a running job's attempt is that old."""
        until = self.job(result).started_at + length
        wait_until(lambda: datetime.now(UTC) > until)

    def job(self, result):
        return self.app.monitor.job(result)

    def succeeded(self, result):
        job = self.app.wait(result, timeout=90)
        assert job.state is JobState.SUCCEEDED, self.app.monitor.history(result)
        return job

    def story(self, result):
        """A job's history: for each transition its cause, or else its state."""
        return [str(each.cause or each.state) for each in self.app.monitor.history(result)]

    def drained(self, total):
        wait_until(lambda: self.app.monitor.counts()[JobState.SUCCEEDED] >= total, timeout=120)
        counts = self.app.monitor.counts()
        assert {state: n for state, n in counts.items() if n} == {JobState.SUCCEEDED: total}


def said(process, text, times=1):
    wait_until(lambda: process.output.count(text) >= times)


def started(process, workers=1):
    said(process, f" of {APP} on ", workers)
    return process


def children(process):
    return sorted(child.pid for child in psutil.Process(process.pid).children())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def health_port(process):
    return int(wait_until(lambda: re.search(r"//127\.0\.0\.1:(\d+)/live", process.output))[1])


def probe(port, path, method="GET"):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path)
        return connection.getresponse().status
    finally:
        connection.close()
