"""The release knows no expiry, budget, key rate, fairness or debounce, and breaks none of them.

On PostgreSQL its worker obeys them. On SQLite it leaves the jobs to new workers.
"""

import json

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("upgraded")

BURST = "ran.clear(); app.run(burst=True); ran"
KEYED = "[note.using(limit_key=label[0]).enqueue(label).job_id for label in labels]"


def work(run, **options):
    """The jobs that a worker runs. A burst would wait for those that are held back.

    It has one slot, so a job that comes after all the others tells when it has passed them.
    """
    return run(
        """
        ran.clear(), clock.advance(seconds=1)
        last, stop = note.using(**last_place).enqueue("last"), start_worker()
        wait_until(lambda: monitor.job(last).state == "succeeded")
        stop()
        ran[:-1]
        """,
        last_place=options,
    )


def advance(*runs, **length):
    for run in runs:
        run("clock.advance(**length)", length=length)


def test_a_released_worker_starts_no_job_past_its_expiry(old, new, on_postgres):
    late = new("late = note.using(expires_in=60).enqueue('late'); late.job_id")
    new("note.using(expires_in=7200).enqueue('in time')")
    advance(old, new, hours=1)

    ran = [run(BURST) for run in (old, new)]

    assert ran == ([["in time"], []] if on_postgres else [[], ["in time"]])
    assert old("job = monitor.job(late); job.state, job.attempt", late=late) == ["cancelled", 0]


def test_a_released_worker_starts_no_job_over_a_budget(old, new, on_postgres):
    new(
        """
        admin.set_budget("tokens", 5, per=60)
        for label in "abc":
            note.using(cost={"tokens": 2}).enqueue(label)
        """
    )

    assert [work(old), work(new)] == ([[*"ab"], []] if on_postgres else [[], [*"ab"]])
    advance(old, new, minutes=2)
    assert [run(BURST) for run in (old, new)] == ([["c"], []] if on_postgres else [[], ["c"]])


@pytest.mark.parametrize("enqueued", ["before the rule", "after the rule"])
def test_a_released_worker_starts_no_job_over_its_key_s_rate(old, new, on_postgres, enqueued):
    steps = [(old, KEYED), (new, "admin.set_key_rate('default', 1, per=60)")]
    for run, source in steps[:: 1 if enqueued == "before the rule" else -1]:
        run(source, labels=["a1", "a2", "a3", "b1"])

    first = ["a1", "b1"]
    assert [work(old), work(new)] == ([first, []] if on_postgres else [[], first])

    new("admin.set_key_rate('default', None)")
    assert old(BURST) == ["a2", "a3"]


def test_a_released_worker_takes_a_fair_queue_s_keys_in_turn_or_leaves_them(old, new, on_postgres):
    old(KEYED, labels=["a1", "a2"])
    new("admin.set_fair('default')")
    old(KEYED, labels=["b1", "b2"])

    in_turn = ["a1", "b1", "a2", "b2"]
    assert [run(BURST) for run in (old, new)] == ([in_turn, []] if on_postgres else [[], in_turn])

    old(KEYED, labels=["a3", "a4", "b3"])
    new("admin.set_fair('default', False)")
    assert old(BURST) == ["a3", "a4", "b3"]


def test_a_released_worker_runs_no_arguments_that_a_debounce_replaced(old, new, on_postgres):
    new("debounced = note.using(debounce_key='k', delay=60); debounced.enqueue('stale')")
    advance(old, new, seconds=40)
    new("debounced.enqueue('fresh')")

    advance(old, new, seconds=40)
    assert old(BURST) == []
    advance(old, new, seconds=40)
    ran = [run(BURST) for run in (old, new)]
    assert ran == ([["fresh"], []] if on_postgres else [[], ["fresh"]])


def test_the_release_s_tools_read_jobs_in_every_new_condition(old, new, query, on_postgres):
    old(
        """
        @app.observer("all", states=[*JobState])
        def everything(transition):
            observed.append((transition.job_id, transition.state))

        app.run(burst=True)
        """
    )
    ids = new(
        """
        admin.set_fair("default"), admin.set_key_rate("default", 1, per=3600)
        admin.set_budget("tokens", 10, per=3600)
        debounced = note.using(debounce_key="k", delay=3600, max_delay=7200)
        debounced.enqueue("stale")
        jobs = {
            "expired": note.using(expires_in=0.5),
            "debounced": debounced,
            "costed": note.using(cost={"tokens": 1}, limit_key="k"),
            "parked": note.using(limit_key="k", priority=-1),
            "over": note.using(cost={"tokens": 10}, priority=1),
        }
        ids = {label: job.enqueue(label).job_id for label, job in jobs.items()}
        admin.set_budget("tokens", 5, per=3600), clock.advance(seconds=1)
        stop = start_worker()
        wait_until(lambda: monitor.job(ids["costed"]).state == "succeeded")
        wait_until(lambda: monitor.job(ids["expired"]).state == "cancelled")
        ids
        """
    )
    table = "live" if on_postgres else "ranked"
    held = f"SELECT id, CAST(stage AS text) FROM backwave.{table} WHERE stage <> 'ready'"
    wait_until(lambda: dict(query(held)) == {ids["parked"]: "parked", ids["over"]: "behind"})
    new("stop()")
    advance(old, seconds=1)

    for reading in (
        "[(job.id, job.state, job.arguments, job.due_at, job.error) for job in monitor.jobs()]",
        "[[(x.state, x.at, x.detail) for x in monitor.history(job)] for job in ids.values()]",
        "[monitor.counts(), [job.id for job in monitor.jobs(state='pending')]]",
        "[(queue.name, queue.counts, queue.due) for queue in monitor.queues()]",
    ):
        assert old(reading, ids=ids) == new(reading) != []
    assert "Expired" in old("monitor.history(ids['expired'])[-1].detail")
    old("monitor.errors(), monitor.activity()")

    assert len(json.loads(old("cli('jobs', 'list', url, '--json')"))) == len(ids)
    assert "default" in old("cli('status', url)")
    for page in old("browse('/', '/queue?name=default', '/jobs', '/metrics')"):
        assert "default" in page
    for label, job in ids.items():
        assert bool(old("monitor.why(job)", job=job)) == (label not in ("expired", "costed"))
        assert label in old("cli('jobs', 'show', url, job)")
        assert label in old("browse(f'/jobs/{job}')")[0]

    old("start_worker(); wait_until(lambda: not monitor.observers()[0].backlog)")
    assert {(job, state) for job, state in old("observed")} == {
        *((job, "pending") for job in ids.values()),
        (ids["costed"], "leased"),
        (ids["costed"], "succeeded"),
        (ids["expired"], "cancelled"),
    }


def test_the_release_s_settings_leave_a_key_s_rate_and_fairness_in_force(old, new):
    new("admin.set_fair('default'), admin.set_key_rate('default', 2, per=60)")
    new(KEYED, labels=["a1", "a2", "a3", "a4", "a5", "b1"])
    change = """
        for limit in (3, None):
            admin.set_limit("default", limit), admin.set_key_limit("default", limit)
            admin.set_rate("default", limit), admin.pause("default"), admin.resume("default")
    """

    old(change)
    assert work(new, priority=-1) == ["a1", "b1", "a2"]

    old(change)  # Now it meets a rate that is spent, and parked jobs.
    assert work(new, priority=-1) == []
    advance(new, minutes=2)
    assert work(new, priority=-1) == ["a3", "a4"]


def test_a_key_limit_that_the_release_lifts_frees_a_fair_queue_s_parked_jobs(old, new):
    new(
        """
        admin.set_fair("wide"), admin.set_key_limit("wide", 1)
        for label in "ab":
            hold.using(queue="wide", limit_key="k").enqueue(label)
        start_worker(), wait_until(lambda: ran)
        """
    )

    old("admin.set_key_limit('wide', None)")

    assert new("wait_until(lambda: len(ran) == 2); ran") == ["a", "b"]


@pytest.mark.parametrize("end", ["cancelled", "dead_lettered"])
def test_a_cancel_and_a_retry_by_the_release_keep_the_cost_and_the_expiry(old, new, end):
    jobs = new(
        """
        admin.set_budget("tokens", 2, per=60)
        costly = fail.using(cost={"tokens": 1}, expires_in=3600)
        jobs = [costly.enqueue(label).job_id for label in "abcde"]
        options = [(job.cost, job.expires_at) for job in monitor.jobs()]
        jobs
        """
    )
    if end == "dead_lettered":
        new("admin.set_budget('tokens', None); app.run(burst=True)")
        new("admin.set_budget('tokens', 2, per=60)")
    else:
        old("[admin.cancel(job) for job in jobs]", jobs=jobs)
    assert new("monitor.counts()")[end] == 5

    old("[admin.retry(job) for job in jobs]", jobs=jobs)

    assert new("[(job.cost, job.expires_at) for job in monitor.jobs()] == options")
    new("mended |= {*'abcde'}")
    assert work(new) == ["a", "b"]
    advance(new, hours=1)
    assert new(BURST) == []
    assert new("[monitor.job(job).state for job in jobs[2:]]") == ["cancelled"] * 3


def test_a_debounce_goes_on_after_the_release_has_cancelled_its_job(old, new):
    job = new("debounced = note.using(debounce_key='k', delay=60); debounced.enqueue('a').job_id")

    old("admin.cancel(job)", job=job)

    assert new("len({job, *(debounced.enqueue(x).job_id for x in 'bc')})", job=job) == 2
    advance(new, minutes=2)
    assert new(BURST) == ["c"]
