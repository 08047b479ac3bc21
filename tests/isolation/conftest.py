import pytest

from backwave import App, JobState
from tests.faults.scene import Scene
from tests.isolation.subject import declare


class IsolatedScene(Scene):
    def __init__(self, url, processes):
        super().__init__(url, processes)
        self.app = App(self.store)
        self.jobs = declare(self.app)

    def worker(self, *options, **env):
        options = ("--poll-interval", 0.1, *options)
        app = "tests.isolation.subject:app"
        return self.processes.worker(app, *options, DATABASE_URL=self.url, **env)

    def failure(self, result):
        """The text of the one failure that has dead-lettered it."""
        job = self.app.wait(result, timeout=90)
        assert (job.state, job.attempt) == (JobState.DEAD_LETTERED, 1)
        return self.app.monitor.history(result)[-1].detail


@pytest.fixture
def scene(database_url, processes):
    """Once for each store."""
    with IsolatedScene(database_url, processes) as made:
        yield made


@pytest.fixture
def file_scene(tmp_path, processes):
    """On SQLite alone, for what no store has a part in."""
    with IsolatedScene(f"sqlite:///{tmp_path / 'jobs.db'}", processes) as made:
        yield made
