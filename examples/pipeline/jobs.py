"""The app and its jobs. A worker imports this: `backwave worker examples.pipeline.jobs:app`."""

import os
from dataclasses import dataclass
from datetime import timedelta

from backwave import App, PostgresStore, SQLiteStore, current_job

from . import provider

DOCUMENTS = {1: "The moon pulls the sea.\n\nThe sea rises.\n\nSix hours later it falls."}
EMBARGO = timedelta(seconds=1)


def open_store() -> PostgresStore | SQLiteStore:
    url = os.environ["DATABASE_URL"]
    if url.startswith("sqlite:///"):
        return SQLiteStore(url.removeprefix("sqlite:///"))
    return PostgresStore(url, auto_migrate=True)


app = App(open_store, on_refusal="raise")


@dataclass
class Verdict:
    ok: bool


@app.job("pipeline.publish")
def publish(doc_id: int) -> str:
    job = current_job()
    chunks = job.checkpoint("split", split, doc_id)
    vectors = job.gather("embed", [embed.prepare(chunk) for chunk in chunks])
    draft = job.checkpoint("draft", write_draft, list(vectors))
    verdict = job.receive("review", Verdict, timeout=timedelta(days=3))
    job.sleep("embargo", EMBARGO)
    return job.checkpoint("post", post, draft, verdict)


@app.job("pipeline.embed")
def embed(chunk: str) -> str:
    return current_job().checkpoint("call", paid, "embed", chunk)


def split(doc_id: int) -> list[str]:
    return DOCUMENTS[doc_id].split("\n\n")


def write_draft(vectors: list[str]) -> str:
    return paid("draft", " ".join(vectors))


def post(draft: str, verdict: Verdict) -> str:
    return paid("post", draft) if verdict.ok else "rejected"


def paid(operation: str, text: str) -> str:
    """A step that dies before it is stored runs again, and the key spares it a second charge."""
    return provider.call(operation, text, idempotency_key=current_job().checkpoint_id)
