import logging
import sys
from datetime import timedelta

from config.jobs import app
from django.db import transaction
from django.test import TestCase
from store.models import Order

from backwave import App, EnqueueRejected
from backwave.testing import Harness
from letters import tasks
from letters.tasks import api, exceptions, signals

Status = api.TaskResultStatus


class Tasks(TestCase):
    def setUp(self):
        logging.disable()
        self.addCleanup(logging.disable, logging.NOTSET)
        self.harness = self.enterContext(Harness(app, store=app.store, raise_errors=False))
        self.heard = []
        for name in ("task_enqueued", "task_started", "task_finished"):
            self.listen(getattr(signals, name), self.hear)

    def listen(self, signal, receiver):
        signal.connect(receiver)
        self.addCleanup(signal.disconnect, receiver)

    def hear(self, task_result, **details):
        self.heard.append(task_result.status)

    def finished(self, result):
        self.harness.run()
        result.refresh()
        return result

    def test_a_result_goes_from_ready_to_successful(self):
        result = tasks.echo.enqueue(1, (2, "é"), by={3: None})
        self.assertEqual(tasks.echo.get_result(result.id), result)
        self.assertEqual((result.status, result.attempts), (Status.READY, 0))
        self.finished(result)
        self.assertEqual(result.return_value, [[1, [2, "é"]], {"by": {"3": None}}])
        self.assertEqual((result.attempts, result.errors), (1, []))
        instants = {result.started_at, result.last_attempted_at, result.finished_at}
        self.assertEqual(instants, {self.harness.now})
        self.assertEqual(self.heard, [Status.READY, Status.RUNNING, Status.SUCCESSFUL])

    def test_a_failure_keeps_its_class_and_traceback_and_is_not_retried(self):
        result = self.finished(tasks.bounce.enqueue())
        [error] = result.errors
        self.assertIs(error.exception_class, tasks.Undeliverable)
        self.assertRegex(error.traceback, r"(?s)\ATraceback.*in bounce.*Undeliverable: no such")
        self.assertEqual(self.heard, [Status.READY, Status.RUNNING, Status.FAILED])
        self.assertEqual(result.status, Status.FAILED)

    def test_a_task_that_waits_has_not_failed(self):
        result = tasks.nap.enqueue()
        self.harness.advance(60)
        result.refresh()
        self.assertEqual((result.status, result.errors), (Status.SUCCESSFUL, []))
        self.assertEqual(self.heard[1:], [Status.RUNNING, Status.RUNNING, Status.SUCCESSFUL])

    def test_values_that_are_not_json_are_refused(self):
        with self.assertRaises(TypeError):
            tasks.echo.enqueue(object())
        with self.assertRaises(EnqueueRejected):
            tasks.echo.enqueue("x" * 70_000)
        self.assertIs(
            self.finished(tasks.unstorable.enqueue()).errors[0].exception_class, TypeError
        )

    def test_retries_are_an_option_and_the_context_counts_them(self):
        result = self.finished(tasks.second_time_lucky.enqueue())
        self.assertEqual((result.status, result.attempts), (Status.READY, 1))
        self.harness.advance(60)
        result.refresh()
        self.assertEqual(result.return_value, [result.id, ["builtins.KeyError"]])
        self.assertEqual(result.last_attempted_at - result.started_at, timedelta(seconds=60))
        self.assertEqual(self.heard[1:], [Status.RUNNING, Status.RUNNING, Status.SUCCESSFUL])

    def test_a_deferred_task_on_another_queue(self):
        at = self.harness.now + timedelta(hours=1)
        result = self.finished(tasks.echo.using(run_after=at, queue_name="slow").enqueue())
        stored = tasks.echo.get_result(result.id).task
        self.assertEqual((stored.run_after, stored.queue_name), (at, "slow"))
        self.harness.advance(3_600)
        self.assertEqual(self.finished(result).finished_at, at)

    def test_an_async_task_uses_the_orm(self):
        Order.objects.create(note="one")
        self.assertEqual(self.finished(tasks.count_orders.enqueue()).return_value, 1)

    async def test_the_awaitable_calls(self):
        result = await tasks.echo.aenqueue(1)
        await result.arefresh()
        self.assertEqual((await tasks.echo.aget_result(result.id)).args, [1])

    def test_a_rollback_takes_the_task(self):
        with transaction.atomic():
            result = tasks.echo.enqueue()
            transaction.set_rollback(True)
        for result_id in (result.id, "", "abc", "-1", "9" * 30, None):
            with self.assertRaises(exceptions.TaskResultDoesNotExist):
                tasks.echo.get_result(result_id)

    def test_a_cancelled_task_has_failed(self):
        app.admin.cancel(int((result := tasks.echo.enqueue()).id))
        self.assertEqual(self.finished(result).status, Status.FAILED)
        self.assertEqual(result.errors[0].exception_class.__name__, "CancelledError")

    def test_the_highest_priority_goes_first_and_shows_in_results(self):
        finished = []
        self.listen(signals.task_finished, lambda task_result, **_: finished.append(task_result))
        results = [tasks.echo.using(priority=priority).enqueue() for priority in (-5, 0, 100.0)]
        self.harness.run()
        self.assertEqual([each.task.priority for each in finished], [100, 0, -5])
        stored = [tasks.echo.get_result(each.id).task.priority for each in results]
        self.assertEqual(stored, [-5, 0, 100])

    def test_a_receiver_that_fails_does_not_fail_the_task(self):
        def broken(**details):
            raise RuntimeError

        self.listen(signals.task_finished, broken)
        self.assertEqual(self.finished(tasks.echo.enqueue()).status, Status.SUCCESSFUL)

    def test_no_path_in_the_database_is_imported(self):
        stranger = App(app.store).job("this.s")(lambda args, kwargs: None).enqueue([], {})
        self.harness.run()
        self.assertEqual(app.monitor.job(stranger).attempt, 0)
        with self.assertRaisesRegex(exceptions.TaskResultDoesNotExist, "no such task"):
            api.default_task_backend.get_result(str(stranger.job_id))
        error = self.finished(tasks.bounce.enqueue()).errors[0]
        with self.assertRaisesRegex(ValueError, "not an exception that this process"):
            _ = type(error)(exception_class_path="this.Error", traceback="").exception_class
        self.assertNotIn("this", sys.modules)
