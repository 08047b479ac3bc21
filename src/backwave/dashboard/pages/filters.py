"""The filter that the lists of jobs and of dead letters share."""

from typing import TypedDict
from urllib.parse import parse_qsl

from backwave.dashboard.context import PageContext
from backwave.dashboard.request import PageRequest

TYPED = ("queue", "name", "tag")


class Filter(TypedDict):
    state: str | None
    queue: str | None
    name: str | None
    tag: str | None
    error: str | None


def filter_of(request: PageRequest) -> Filter:
    """An empty `error` is a filter too: it matches the dead letters that have none."""
    return Filter(
        state=(request.text("state") or "").strip() or None,
        queue=request.text("queue"),
        name=request.text("name"),
        tag=request.text("tag"),
        error=request.query.get("error"),
    )


def tidied(context: PageContext) -> dict[str, str] | None:
    """The query in its plain form, or None if it has that already.

    A browser rewrites the line breaks in a form's fields, so the form sends what is not typed in
    it already encoded, as `keep`. Spaces around a word are dropped, unless a job really has them.
    """
    query = dict(context.request.query)
    if "keep" in query:
        kept = dict(parse_qsl(query.pop("keep"), keep_blank_values=True))
        query = kept | {name: value for name, value in query.items() if value}
    for field in TYPED:
        word = query.get(field, "")
        if word != word.strip() and not _is_stored(context, field, word):
            query[field] = word.strip()
    return None if query == context.request.query else query


def _is_stored(context: PageContext, field: str, word: str) -> bool:
    queue, name, tag = (word if each == field else None for each in TYPED)
    return any(
        context.each(lambda one: one.client.monitor.jobs(None, queue, name, tag, 1)).values()
    )
