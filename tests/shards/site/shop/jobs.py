from django.db import connections, transaction

from backwave import Jobs, current_job
from shop.models import Order

jobs = Jobs()
ALIASES = {"eu": "default", "us": "us"}


@jobs.job("record")
def record(note: str) -> None:
    job = current_job()
    with transaction.atomic(using=(alias := ALIASES[job.shard])):
        Order.objects.using(alias).create(note=note)
        job.complete_in(connections[alias])


@jobs.job("relay")
def relay() -> None:
    record.enqueue(current_job().receive("note", str))
    with transaction.atomic(using="default"):
        record.enqueue("relayed to eu")
