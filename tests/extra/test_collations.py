"""Needs a server that was built with ICU."""

import psycopg

from backwave import App, PostgresStore, postgres

SET_UP = """
CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE notes (word text COLLATE caseless, body text COLLATE caseless);
INSERT INTO notes VALUES ('a', '{"n": 1e3}'), ('A', '[ "\\ud83d\\ude00" ]');
"""
ADD = """
SELECT backwave.add_job(
    'job', body, queue => word, unique_key => word, tags => ARRAY[word, 'a', 'A']
) FROM notes
"""


def test_a_column_that_ignores_case_makes_no_two_keys_tags_or_signals_equal(pg_dsn):
    postgres.migrate(pg_dsn)
    with psycopg.connect(pg_dsn, autocommit=True) as db, PostgresStore(pg_dsn) as store:
        db.execute(SET_UP)
        jobs = [App(store).monitor.job(job_id) for (job_id,) in db.execute(ADD)]
        sent = db.execute("SELECT backwave.send_signal(%s, word, body) FROM notes", [jobs[0].id])
        assert sent.fetchall() == [("ok",), ("ok",)]
    assert [(job.queue, job.tags, job.arguments) for job in jobs] == [
        ("a", ("a", "A"), {"n": 1000}),
        ("A", ("A", "a"), {"*": ["😀"]}),
    ]
