"""The jobs and the questions that most of these tests share."""

from backwave import JobState


def echo_job(app, name="echo", **options):
    """A job that returns its argument, and lists it in `.ran`."""
    ran = []

    @app.job(name, **options)
    async def echo(value=None):
        ran.append(value)
        return value

    echo.ran = ran
    return echo


def timeline(app, job):
    """Each transition as "state" or "state:cause"."""
    steps = app.monitor.history(job)
    return [f"{step.state}:{step.cause}" if step.cause else str(step.state) for step in steps]


def standing(app, job):
    info = app.monitor.job(job)
    return info.state, info.attempt, info.failures


def last_detail(app, job):
    return app.monitor.history(job)[-1].detail


def stored(app):
    return sum(app.monitor.counts().values())


def succeeded(app):
    return app.monitor.counts()[JobState.SUCCEEDED]


def blocked_sessions(connection):
    """How many sessions of this PostgreSQL database wait for a lock."""
    return connection.execute(
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event_type = 'Lock'"
    ).fetchone()[0]
