from config.jobs import app
from django.db import connection, transaction

from backwave import Retry, current_job
from store.models import Order

ONCE = Retry(max_attempts=1)


@app.job("record", retry=ONCE)
def record(note: str) -> int:
    return Order.objects.create(note=note).pk


@app.job("record-async", retry=ONCE)
async def record_async(note: str) -> int:
    return (await Order.objects.acreate(note=note)).pk


@app.job("record-once", retry=ONCE)
def record_once(note: str) -> None:
    with transaction.atomic():
        current_job().complete_in(connection, Order.objects.create(note=note).pk)


@app.job("leave-open", retry=ONCE)
def leave_open() -> None:
    transaction.atomic().__enter__()
    Order.objects.create(note="never committed")


@app.job("fail", retry=ONCE)
def fail() -> None:
    raise ValueError("as asked")


def create(note: str) -> int:
    return Order.objects.create(note=note).pk


@app.job("approve", retry=ONCE)
def approve(misplaced: str = "") -> str:
    job = current_job()
    job.checkpoint("before", create, "before")
    with transaction.atomic():
        job.checkpoint_in(connection, "within", create, "within")
        if misplaced == "checkpoint":
            job.checkpoint("plain", create, "plain")
        elif misplaced == "sleep":
            job.sleep("nap", 1)
    return job.receive("review", str)
