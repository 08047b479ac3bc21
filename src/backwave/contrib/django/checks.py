"""What `manage.py check` says about backwave."""

from importlib.util import find_spec
from typing import Any

from django.core.checks import CheckMessage, Info
from django.db import connections


def changed_driver(**details: Any) -> list[CheckMessage]:
    """Django takes psycopg 3 wherever it can import it, and has no setting for the choice."""
    if find_spec("psycopg2") is None or not any(map(_is_on_psycopg_3, connections.all())):
        return []
    return [
        Info(
            "psycopg2 is installed, but Django now uses psycopg 3, which backwave depends on.",
            hint="Check the code that uses psycopg2 on Django's connections, such as its error "
            "classes, adapters and `extras`. Then uninstall psycopg2, or add this message's id "
            "to SILENCED_SYSTEM_CHECKS.",
            id="backwave.I001",
        )
    ]


def _is_on_psycopg_3(connection: Any) -> bool:
    return bool(connection.vendor == "postgresql" and connection.Database.__name__ == "psycopg")
