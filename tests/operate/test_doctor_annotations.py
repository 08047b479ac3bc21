"""`doctor` reports a job whose annotations name something that does not exist."""

from backwave.cli.doctor import work


def test_an_annotation_that_cannot_be_resolved_is_a_problem(app):
    @app.job("fine")
    def fine(order: "int"): ...

    assert all(finding.ok for finding in work.names(app))

    @app.job("ship")
    def ship(order: "Order"): ...  # noqa: F821

    [finding] = work.names(app)
    assert not finding.ok
    assert "'ship'" in finding.message and "'Order'" in finding.message
