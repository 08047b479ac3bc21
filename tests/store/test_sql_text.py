"""Faults that only a newer PostgreSQL would show, found in the functions' text."""

import re
from importlib.resources import files

COLLECTED = re.compile(r"(?:array|string|jsonb?)_agg\((?:[^()]|\([^()]*\))*\)")


def test_no_query_collects_one_list_in_order_and_another_as_the_rows_come():
    """From version 16 on, the server sorts the rows for the first, which reorders the second."""
    mixed = [
        source.name
        for source in (files("backwave.postgres") / "sql/functions").iterdir()
        for statement in source.read_text().split(";")
        if len({"ORDER BY" in call for call in COLLECTED.findall(statement)}) > 1
    ]
    assert mixed == []
