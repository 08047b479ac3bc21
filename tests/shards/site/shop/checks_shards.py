"""Run by Django's own test runner."""

from contextlib import suppress

from asgiref.sync import async_to_sync
from config.jobs import app
from django.db import connections, transaction
from django.test import TestCase, TransactionTestCase

from backwave import ConfigurationError
from backwave.testing import Harness
from shop.jobs import record, relay
from shop.models import Order
from shop.tasks import own_id


class Checks:
    databases = "__all__"

    def notes(self):
        return [
            sorted(Order.objects.using(alias).values_list("note", flat=True))
            for alias in ("default", "us")
        ]

    def harness(self):
        return Harness(app, store={name: app.shard(name).store for name in app.shards})

    def test_a_job_goes_with_the_open_block(self):
        with self.harness() as h:
            with transaction.atomic(using="us"):
                assert record.enqueue("kept").shard == "us"
                assert async_to_sync(record.aenqueue)("async").shard == "us"
                waiting = relay.enqueue()
            with suppress(ZeroDivisionError), transaction.atomic():
                assert record.enqueue("rolled back").shard == "eu"
                assert async_to_sync(record.aenqueue)("rolled back").shard == "eu"
                raise ZeroDivisionError
            with transaction.atomic(), transaction.atomic(using="us"):
                with self.assertRaisesRegex(ConfigurationError, "open on shards 'eu' and 'us'"):
                    record.enqueue("lost")
                record.using(shard="eu").enqueue("named")
                record.using(tx=connections["us"]).enqueue("given")
                app.signal(waiting, "note", "signalled")
            with self.assertRaisesRegex(ConfigurationError, "has shards 'eu' and 'us'"):
                record.enqueue("lost")
            h.run()
        assert self.notes() == [["named", "relayed to eu"], ["async", "given", "kept", "signalled"]]

    def test_a_harness_in_memory_follows_the_block_too(self):
        with Harness(app) as h:
            with transaction.atomic(using="us"):
                record.enqueue("in memory")
            h.run()
        assert self.notes() == [[], ["in memory"]]

    def test_a_tasks_id_names_its_shard(self):
        with self.harness() as h:
            with transaction.atomic():
                results = [own_id.enqueue(), own_id.using(backend="us").enqueue()]
            h.run()
            for shard, result in zip(app.shards, results, strict=True):
                result.refresh()
                assert result.return_value == result.id and result.id.startswith(f"{shard}:")


class InABlock(Checks, TestCase):
    pass


class Committing(Checks, TransactionTestCase):
    pass
