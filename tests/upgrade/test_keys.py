"""Key limits and unique keys work across the two releases, which keep track of them differently."""

import pytest

PARK = """
    admin.set_key_limit("wide", 1)
    hold.using(queue="wide", limit_key="k").enqueue("held")
    for label in ("first", "second"):
        note.using(queue="wide", limit_key="k").enqueue(label)
    stop = start_worker()
    wait_until(lambda: ran)
"""


@pytest.mark.parametrize(
    ("parker", "when"), [("old", "before the upgrade"), ("old", "after it"), ("new", "after it")]
)
def test_a_worker_claims_the_jobs_that_the_other_release_parked(old, new, query, parker, when):
    parks, claims = (old, new) if parker == "old" else (new, old)
    if when == "after it":
        new("cli('migrate', url)")
    parks(PARK)
    parks("admin.pause('wide'); stop(); admin.resume('wide')")
    assert query("SELECT CAST(stage AS text) FROM backwave.live") == [("parked",)] * 2
    new("cli('migrate', url)")

    assert claims("app.run(burst=True); ran") == ["first", "second"]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("worker", ["old", "new"])
def test_a_released_producer_s_duplicate_under_tx_gets_its_second_run(upgraded, old, new, worker):
    """On SQLite no job can start meanwhile, as the transaction holds the file's write lock."""
    work = old if worker == "old" else new
    status = old(
        """
        import psycopg
        sync = note.using(unique_key="k", unique_until="started")
        sync.enqueue("waiting")
        tx = exits.enter_context(psycopg.connect(url))
        sync.using(tx=tx).enqueue("duplicate").status.name
        """
    )
    assert status == "DUPLICATE"
    assert work("app.run(burst=True); ran") == ["waiting"]

    old("tx.commit()")

    assert work("app.run(burst=True); ran") == ["waiting", "duplicate"]
