from io import StringIO

from asgiref.sync import async_to_sync, sync_to_async
from config.jobs import app
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase

from backwave import NoOpenTransaction
from backwave.testing import Harness
from store.jobs import approve, fail, record, record_async, record_once
from store.models import Order


class RollBack(Exception):
    pass


def queued():
    return [job.arguments.get("note") for job in app.monitor.jobs()][::-1]


def notes():
    return sorted(Order.objects.values_list("note", flat=True))


class Anywhere:
    """Each test also shows that the one before it left no job behind."""

    databases = {"default", "other"}

    def setUp(self):
        self.assertEqual(queued(), [])

    def test_an_enqueue_joins_atomic_and_its_savepoints(self):
        with self.assertRaises(RollBack), transaction.atomic():
            record.enqueue("undone")
            self.assertEqual(queued(), ["undone"])
            raise RollBack
        with transaction.atomic():
            record.enqueue("kept")
            with self.assertRaises(RollBack), transaction.atomic():
                app.enqueue_many([record.prepare("undone")])
                raise RollBack
        self.assertEqual(queued(), ["kept"])

    def test_atomic_on_another_alias_is_not_joined(self):
        with self.assertRaises(RollBack), transaction.atomic(using="other"):
            record.enqueue("kept")
            raise RollBack
        self.assertEqual(queued(), ["kept"])

    def test_aenqueue_under_async_to_sync_joins_the_waiting_thread(self):
        with self.assertRaises(RollBack), transaction.atomic():
            self.assertTrue(async_to_sync(record.aenqueue)("undone"))
            raise RollBack
        self.assertEqual(queued(), [])

    def test_a_signal_joins_atomic_and_no_step_is_repeated(self):
        with Harness(app, store=app.store) as harness:
            job = approve.enqueue()
            harness.run()
            for send in (app.signal, async_to_sync(app.asignal)):
                with self.assertRaises(RollBack), transaction.atomic():
                    self.assertTrue(send(job, "review", "undone"))
                    raise RollBack
            self.assertTrue(async_to_sync(app.asignal)(job, "review", "kept"))
            harness.run()
        self.assertEqual((app.monitor.job(job).output, notes()), ("kept", ["before", "within"]))

    def test_a_wait_or_a_plain_checkpoint_inside_atomic_is_refused(self):
        for misplaced in ("checkpoint", "sleep"):
            with Harness(app, store=app.store, raise_errors=False) as harness:
                job = approve.enqueue(misplaced)
                with self.assertLogs("backwave"):
                    harness.run()
            self.assertIn("is inside `atomic()`", app.monitor.job(job).error or "")
        self.assertEqual(set(notes()), {"before", "dead approve"})

    def test_the_admin_joins_atomic(self):
        job = record.enqueue("kept")
        with self.assertRaises(RollBack), transaction.atomic():
            Order.objects.create(note="takes SQLite's write lock")
            app.admin.cancel(job)
            self.assertEqual(app.monitor.job(job).state, "cancelled")
            raise RollBack
        self.assertEqual(app.monitor.job(job).state, "pending")

    async def test_an_async_view_enqueues(self):
        job = await app.monitor.ajob((await self.async_client.get("/later")).json()["job"])
        self.assertEqual(job.arguments, {"note": "from a view"})

    def test_a_harness_runs_jobs_on_the_tests_data(self):
        with Harness(app) as harness:
            with transaction.atomic():
                record.enqueue("plain")
            record_once.enqueue("once")
            harness.run()
        self.assertEqual((notes(), queued()), (["once", "plain"], []))

    def test_a_harness_on_the_real_store_sees_rollbacks_and_observers(self):
        with Harness(app, store=app.store, raise_errors=False) as harness:
            with self.assertRaises(RollBack), transaction.atomic():
                record.enqueue("undone")
                raise RollBack
            once = record_once.using(after=record.enqueue("plain")).enqueue("once")
            fail.enqueue()
            harness.run()
        self.assertEqual(notes(), ["dead fail", "once", "plain"])
        self.assertEqual(app.monitor.job(once).output, Order.objects.get(note="once").pk)

    async def test_a_harness_runs_async_jobs_on_the_tests_data(self):
        async with Harness(app, store=app.store) as harness:
            await record_async.aenqueue("async")
            await harness.arun()
        self.assertEqual(await sync_to_async(notes)(), ["async"])

    def test_call_command(self):
        call_command("backwave", "enqueue", "greet", '["Ada"]', stdout=StringIO())
        call_command("backwave", "jobs", "list", "--json", stdout=(listed := StringIO()))
        self.assertIn('"Ada"', listed.getvalue())
        with self.assertRaises(CommandError):
            call_command("backwave", "enqueue", "no-such-job", stderr=StringIO())


class InATransaction(Anywhere, TestCase):
    def test_a_read_leaves_the_transactions_settings_alone(self):
        query = (
            "SHOW enable_seqscan" if connection.vendor == "postgresql" else "PRAGMA foreign_keys"
        )
        with connection.cursor() as cursor:
            app.monitor.job(1)
            cursor.execute(query)
            self.assertIn(cursor.fetchone()[0], ("on", 1))


class WithCommits(Anywhere, TransactionTestCase):
    def test_the_connection_outside_atomic_is_refused(self):
        with self.assertRaisesRegex(NoOpenTransaction, "transaction.atomic"):
            record.using(tx=connection).enqueue("never")

    def test_an_enqueue_joins_a_transaction_run_by_hand(self):
        transaction.set_autocommit(False)
        record.enqueue("undone")
        transaction.rollback()
        transaction.set_autocommit(True)
        self.assertEqual(queued(), [])

    def test_a_real_worker_runs(self):
        call_command("backwave", "enqueue", "greet", '["Ada"]', stdout=StringIO())
        app.run(burst=True)
        self.assertEqual([job.output for job in app.monitor.jobs()], ["Hello, Ada"])
