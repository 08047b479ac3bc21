"""Subscriptions, and the transitions that wait to be delivered to them."""

from collections.abc import Sequence

from msgspec.json import Decoder

from backwave.core.records import Subscription
from backwave.sqlite.statements import Statements, gathered, one
from backwave.store.rows import Delivery
from backwave.store.scripts import Script

sql = Statements("observers")

_deliveries = Decoder(list[Delivery]).decode


def subscribe(subscriptions: Sequence[Subscription]) -> Script[None]:
    if subscriptions:
        wanted = {each.observer: list(each.states) for each in subscriptions}
        stored = yield from gathered(sql.subscribed())
        if any(stored.get(observer) != states for observer, states in wanted.items()):
            yield sql.subscribe(states=wanted)


def unsubscribe(observer: str) -> Script[bool]:
    yield sql.drop_undelivered(observer=observer)
    return bool((yield sql.unsubscribe(observer=observer)))


def exchange(
    now: int, observer: str, made: Sequence[int], failed: dict[int, int], limit: int, lease: int
) -> Script[tuple[list[Delivery], int | None]]:
    if made:
        yield sql.drop_made(ids=list(made))
    if failed:
        yield sql.postpone(delays=failed, now=now)
    due = _deliveries((yield from one(sql.due(observer=observer, now=now, limit=limit))))
    if due:
        due.sort(key=lambda delivery: delivery.id)
        yield sql.lease(ids=[delivery.id for delivery in due], expires=now + lease)
    return due, (yield from one(sql.next_due(observer=observer)))
