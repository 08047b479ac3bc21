"""The app that these tests' workers run. Handlers say what they do in the file `marks`.

A handler that is held waits until a file has its tag's name. `RELEASE` picks the code's version.
"""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

from backwave import App, Retry, current_job
from support.apps import open_store

RAISED = {
    "CancelledError": asyncio.CancelledError(),
    "SystemExit": SystemExit(3),
    "KeyboardInterrupt": KeyboardInterrupt(),
    "BaseExceptionGroup": BaseExceptionGroup("several", [SystemExit(), ValueError()]),
}
ONCE = Retry(max_attempts=1)
kept = []


def mark(tag, event="start"):
    with open("marks", "a") as marks:
        marks.write(f"{tag} {event} {os.getpid()}\n")


def is_open(tag):
    return Path(tag).exists() or Path(f"{tag}-{os.getpid()}").exists()


async def quick(tag: str) -> int:
    mark(tag)
    return os.getpid()


def hold(tag: str) -> int:
    mark(tag)
    told = False
    while not is_open(tag):
        if current_job().cancelled and not told:
            told = True
            mark(tag, "told")
        time.sleep(0.01)
    mark(tag, "end")
    return os.getpid()


async def ahold(tag: str) -> int:
    mark(tag)
    try:
        while not is_open(tag):
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        mark(tag, "told")
        raise
    mark(tag, "end")
    return os.getpid()


async def block(tag: str) -> int:
    return hold(tag)


async def delegate(tag: str) -> None:
    mark(tag)
    kept.append(ThreadPoolExecutor(thread_name_prefix="left-behind"))
    await asyncio.wrap_future(kept[-1].submit(time.sleep, 3_600))


def crash(tag: str) -> None:
    mark(tag)
    os._exit(7)


def beside_crash() -> None:
    """Dies with a `crash` that is claimed with it, on whichever attempt."""
    time.sleep(3_600 if current_job().failures < 2 else 0.2)


def throw(name: str) -> None:
    raise RAISED[name]


async def athrow(name: str) -> None:
    raise RAISED[name]


def swell(tag: str, mebibytes: int) -> None:
    mark(tag)
    kept.append(b"x" * mebibytes * 2**20)


def environment() -> dict[str, str]:
    return dict(os.environ)


def with_b(a: int, b: int) -> int:
    return a + b


def with_c(a: int, c: int) -> int:
    return a + c


def declare(app, release="new"):
    at_once = Retry(backoff=0)
    jobs = {
        each.__name__: app.job(each.__name__, retry=at_once)(each)
        for each in (quick, hold, ahold, block, delegate, swell, environment)
    }
    for each in (crash, beside_crash):
        jobs[each.__name__] = app.job(each.__name__, retry=Retry(3, backoff=0))(each)
    for each in (throw, athrow):
        jobs[each.__name__] = app.job(each.__name__, retry=ONCE)(each)
    jobs["hang"] = app.job("hang", timeout=1, retry=ONCE)(hold)
    jobs["overrun"] = app.job("overrun", timeout=0.3, retry=at_once)(hold)
    jobs["add"] = app.job("add", retry=ONCE)(with_c if release == "changed" else with_b)
    if release != "old":
        jobs["novel"] = app.job("novel")(quick)
    return SimpleNamespace(**jobs)


@asynccontextmanager
async def lifespan():
    if tag := os.environ.get("HOLD_LIFESPAN"):
        await ahold(tag)
    yield


def store():
    options = {"listen_dsn": dsn} if (dsn := os.environ.get("LISTEN_DSN")) else {}
    return open_store(os.environ["DATABASE_URL"], **options)


app = App(store, lifespan=lifespan)
declare(app, os.environ.get("RELEASE", "new"))
