"""How a child finds the app, and what is said when it cannot."""

import pytest

from backwave import App, ConfigurationError
from backwave.worker.isolation import children
from tests.faults.scene import said

APP = """
import logging, os
from contextlib import asynccontextmanager
from backwave import App

@asynccontextmanager
async def lifespan():
    if os.environ.get("ONLY_IN", str(os.getpid())) != str(os.getpid()):
        raise OSError("the port is taken")
    yield

app = App("sqlite:///jobs.db", lifespan=lifespan, children=1)

def greet(name: str) -> int:
    logging.getLogger("shop").info("Hello, %s.", name, extra={"order": range(2)})
    return os.getpid()
"""
DECLARE = 'greet = app.job("greet", isolate=True)(greet)\n'
WORK = 'job = greet.enqueue("Ada"); app.run(burst=True)'
GUARD = 'if __name__ == "__main__":\n    '


def run(processes, script, status, **files):
    for name, text in {"script": script, **files}.items():
        (processes.folder / f"{name}.py").write_text(text)
    process = processes.python("script.py")
    assert process.wait(120) == status, process.output
    return process.output


def test_a_script_can_isolate_its_own_handler_and_keeps_the_log_that_it_sets_up(processes):
    logs = 'logging.basicConfig(level="INFO", format="%(name)s: %(message)s"); '
    check = "; assert app.wait(job).output != os.getpid()"
    assert run(processes, APP + DECLARE + GUARD + logs + WORK + check, 0) == "shop: Hello, Ada.\n"


def test_a_script_needs_no_guard_if_the_app_and_its_jobs_are_in_modules(processes):
    jobs = f"from shop import *\n{DECLARE}"
    script = f"from jobs import greet\nfrom shop import app\n{WORK}\nprint(app.wait(job).state)"
    assert run(processes, script, 0, shop=APP, jobs=jobs) == "succeeded\n"


def test_a_parents_output_keeps_its_type_when_only_the_script_declares_the_parent(processes):
    shop = f"""{APP}
from backwave import current_job

@app.job("read", isolate=True)
def read() -> list[str]:
    return [type(each).__name__ for each in current_job().parent_outputs.values()]
"""
    script = f"""
from datetime import date
from shop import app, read

@app.job("today")
def today() -> date:
    return date.today()

{GUARD}job = read.using(after=today.enqueue()).enqueue(); app.run(True); print(app.wait(job).output)
"""
    assert run(processes, script, 0, shop=shop) == "['date']\n"


def test_a_script_with_no_guard_is_refused_before_a_child_can_enqueue_again(processes):
    output = run(processes, APP + DECLARE + WORK, 1)
    assert 'put what it does besides declaring under `if __name__ == "__main__":`' in output
    app = App(f"sqlite:///{processes.folder / 'jobs.db'}")
    assert [(job.state, job.attempt) for job in app.monitor.jobs()] == [("pending", 0)]
    app.close()


@pytest.mark.parametrize(
    ("main", "complaint"),
    [
        ('app.job("late", isolate=True)(lambda: 1)', "__main__:app lacks job 'late'"),
        ("app.around_job(lambda job: None)", "lacks one of its around_job hooks"),
        ('os.environ["ONLY_IN"] = str(os.getpid())', "lifespan failed in a child process. OSError"),
    ],
)
def test_what_a_child_lacks_stops_the_worker_at_once(processes, main, complaint):
    output = run(processes, f"{APP}{DECLARE}{GUARD}{main}; {WORK}", 1)
    assert "ConfigurationError" in output
    assert complaint in output
    assert "Hello" not in output


def test_a_child_that_is_slow_to_start_is_reported_and_then_used(processes):
    script = f"""{APP}{DECLARE}
import time
from backwave.worker.isolation import children
children._SLOW_START = 0.1
while __name__ != "__main__" and not os.path.exists("go"):
    time.sleep(0.01)
{GUARD}logging.basicConfig(); {WORK}; print(app.wait(job).state)
"""
    (processes.folder / "script.py").write_text(script)
    process = processes.python("script.py")
    said(process, "is not ready after 0.1 s")
    (processes.folder / "go").touch()
    assert process.wait(120) == 0
    assert process.output.endswith("succeeded\n")


def test_an_app_that_no_module_holds_is_refused():
    app = App("sqlite:///:memory:")
    app.job("local", isolate=True)(lambda: None)
    with pytest.raises(ConfigurationError, match="'local' runs in a child .* cannot import"):
        app.run(burst=True)


def test_a_limit_that_cannot_be_enforced_is_refused(monkeypatch):
    monkeypatch.setattr(children, "can_measure_memory", lambda: False)
    app = App("sqlite:///:memory:")
    app.job("large", memory_limit=2**30)(lambda: None)
    with pytest.raises(ConfigurationError, match="memory_limit of job 'large' cannot be enforced"):
        app.run(burst=True)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"isolate": "yes"}, "isolate of job 'a' must be a bool"),
        ({"memory_limit": "2G"}, "which is in bytes, must be a whole number"),
        ({"memory_limit": 512}, "which is in bytes, must be at least 1048576"),
        ({"kill_grace": -1}, "kill_grace"),
    ],
)
def test_a_mistaken_option_is_named(options, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        App("sqlite:///:memory:").job("a", **options)(lambda: None)


def test_there_is_at_least_one_child():
    with pytest.raises(ConfigurationError, match="children must be at least 1"):
        App("sqlite:///:memory:", children=0)
