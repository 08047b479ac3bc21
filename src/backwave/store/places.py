"""Where a store is, so that a caller's transaction can be told to be there or elsewhere."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from backwave.store.scripts import Script


class Place(Protocol):
    """A location is a text that two connections have in common only if they reach one database."""

    schema: str
    is_shard: bool
    is_remote: bool
    """Whether its location has to be learnt from a server."""

    @property
    def location(self) -> str:
        """Empty until it has been learnt."""

    def become_shard(self, connections: dict[Hashable, Any]) -> None:
        """Refuse a transaction on another database, and share what the other shards have opened."""

    def ask(self, schemas: Sequence[str]) -> Script[tuple[str, Sequence[str]]]:
        """A transaction's location, and those of the schemas that exist there."""

    def learn(self) -> None:
        """Ask the store's own database for its location, which a restart or a failover changes."""

    def learnt(self) -> Any:
        """What it knows, as plain data for `adopt`."""

    def adopt(self, learnt: Any) -> None:
        """Take over what the same store has learnt in another process."""

    def is_at(self, location: str) -> bool:
        """As far as it has learnt. This does not connect."""

    def follow_replica(self, location: str) -> Script[bool]:
        """For a store that does not answer: move to the transaction, if that is on its replica."""


def server_address(host: object, port: object, database: object) -> Hashable:
    """The same for a DSN and for any driver's connection that was made from it."""
    return str(host), str(port or 5432), str(database)
