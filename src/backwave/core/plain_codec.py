"""The stored form of what is read back with no handler's types: as plain JSON data."""

from typing import Any

from msgspec import json


def decode_plain(stored: str) -> Any:
    """A payload, an output or a cost."""
    return json.decode(stored)


def decode_context(stored: str | None) -> dict[str, Any]:
    return json.decode(stored or "{}", type=dict[str, Any])


def encode_progress(done: float, total: float | None) -> str:
    # Adding 0 turns a bool or an enum's member into a plain number.
    return f"[{done + 0},{'null' if total is None else total + 0}]"


def decode_progress(stored: str | None) -> tuple[float, float | None] | None:
    return tuple(json.decode(stored)) if stored else None
