"""A released worker runs what `add_job` and `job_named` store."""


def test_a_released_worker_runs_named_arguments_and_fails_positional_ones(
    upgraded, old, new, query, on_postgres
):
    new("app.job_named('note').enqueue(label='by name')")
    positional = new("app.job_named('note').enqueue('by position').job_id")
    if on_postgres:
        query("""SELECT backwave.add_job('note', '{\n "label": "in SQL"\n}', due_at => 'epoch')""")
    assert old("app.run(burst=True); ran") == ["in SQL"] * on_postgres + ["by name"]
    assert "unknown field `*`" in new("app.monitor.job(it).error", it=positional)
    assert new("clock.advance(hours=1); app.run(burst=True); ran") == ["by position"]
