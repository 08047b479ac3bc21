"""The shop's jobs. They only sleep, and some fail on purpose."""

import asyncio
import random
from datetime import timedelta

from backwave import Call, Jobs, PermanentFailure, Retry, Workflow, current_job

jobs = Jobs()


@jobs.job("send-receipt", queue="emails", retry=Retry(max_attempts=3, backoff=5))
async def send_receipt(order_id: int, to: str) -> str:
    await asyncio.sleep(1)
    if order_id % 97 == 0:
        raise PermanentFailure("the mailbox does not exist")
    if random.random() < 0.06:
        raise ConnectionError("the mail server closed the connection")
    return f"sent to {to}"


@jobs.job("charge-card", queue="billing", retry=Retry(max_attempts=3, backoff=5))
async def charge_card(order_id: int, cents: int) -> dict[str, int]:
    await asyncio.sleep(1)
    if order_id % 61 == 0:
        raise TimeoutError("the payment gateway did not answer")
    return {"charged": cents}


@jobs.job("resize-image", queue="media", retry=Retry(max_attempts=1))
async def resize_image(path: str) -> None:
    await asyncio.sleep(3)
    if path.endswith(".tiff"):
        raise ValueError("unsupported image format")


@jobs.job("fetch-catalogue")
async def fetch_catalogue(supplier: str) -> None:
    await asyncio.sleep(2)


@jobs.job("update-prices")
async def update_prices(supplier: str) -> None:
    await asyncio.sleep(5)


@jobs.job("rebuild-search")
async def rebuild_search() -> None:
    for done in range(0, 800, 100):
        current_job().progress(done, 800)
        await asyncio.sleep(5)


@jobs.job("publish")
async def publish(supplier: str) -> None:
    await asyncio.sleep(1)


@jobs.job("translate-page", queue="content", retry=Retry(max_attempts=1))
async def translate_page(page: int) -> None:
    await asyncio.sleep(2)
    if page % 43 == 0:
        raise LookupError(f"page {page} has no source text")


@jobs.job("translate-site")
async def translate_site(tenant: str, first_page: int) -> None:
    job = current_job()
    pages = await job.acheckpoint("list pages", lambda: [*range(first_page, first_page + 4)])
    translating = translate_page.using(limit_key=tenant, cost={"tokens": 900})
    await job.agather("translate", [translating.prepare(page) for page in pages])
    await job.areceive("approval", bool, timeout=timedelta(hours=3))


@jobs.job("sales-report", queue="reports")
async def sales_report(region: str) -> None:
    await asyncio.sleep(3)


@jobs.job("export-ledger", queue="exports")
async def export_ledger(month: int) -> None:
    """No worker serves its queue, which gives the dashboard something to point out."""


def order(number: int) -> list[Call]:
    tags = [f"customer:{number % 40}"]
    reminder = timedelta(hours=2) if number % 50 == 0 else 0
    return [
        charge_card.using(tags=tags).prepare(number, random.randrange(500, 20_000)),
        send_receipt.using(tags=tags, delay=reminder).prepare(
            number, f"c{number % 40}@example.com"
        ),
    ]


def catalogue_import(supplier: str, damaged: bool) -> Workflow:
    flow = Workflow(f"import-{supplier}")
    fetched = flow.add(fetch_catalogue.prepare(supplier))
    paths = [f"{supplier}/{n}.jpg" for n in range(24)] + [f"{supplier}/scan.tiff"] * damaged
    images = [flow.add(resize_image.prepare(path), after=fetched) for path in paths]
    prices = flow.add(update_prices.prepare(supplier), after=fetched)
    search = flow.add(rebuild_search.prepare(), after=prices)
    flow.add(publish.prepare(supplier), after=[*images, search])
    return flow
