"""Where a store is, so that a caller's transaction can be told to be there or elsewhere."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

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

    def look_out(
        self, poll: Callable[[], None], now: Callable[[], int], interval: int
    ) -> Callable[[], None]:
        """If it is remote, call `poll` after each interval unless there is surely nothing to do.

        Returns what ends that.
        """

    def learn(self) -> None:
        """Ask the store's own database for its location, which a restart or a failover changes."""

    def learnt(self) -> Any:
        """What it knows, as plain data for `adopt`."""

    def adopt(self, learnt: Any) -> None:
        """Take over what the same store has learnt in another process."""

    def is_at(self, location: str) -> bool:
        """As far as it has learnt. This does not connect."""

    def is_on_replica(self) -> Script[bool]:
        """Whether a transaction is on a physical copy of the store's database."""

    def move_to(self, location: str) -> None:
        """For a store that does not answer, and whose replica has taken over."""


class Login(NamedTuple):
    """The address of a caller's connection. Some poolers choose the server by the user."""

    server: Hashable
    user: object


def server_address(host: object, port: object, database: object) -> Hashable:
    """The same for a DSN and for any driver's connection that was made from it."""
    return str(host), str(port or 5432), str(database)


def without_user(address: Hashable) -> Hashable:
    """A connection's address as a store has it, whose own user may be another."""
    return address.server if type(address) is Login else address
