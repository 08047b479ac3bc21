"""The schema's name: SQL says `backwave.` wherever the real one goes."""

import re

from backwave.core.errors import ConfigurationError

_IDENTIFIER = re.compile(r"(?!pg_)[A-Za-z_][A-Za-z0-9_]{0,62}")


def check_schema_name(schema: object) -> str:
    if not isinstance(schema, str) or not _IDENTIFIER.fullmatch(schema):
        raise ConfigurationError(
            f"{schema!r:.80} cannot name a schema: use at most 63 letters, digits and underscores, "
            "starting with neither a digit nor pg_."
        )
    return schema


def qualify(sql: str, schema: str) -> str:
    return sql.replace("backwave.", f'"{schema}".')
