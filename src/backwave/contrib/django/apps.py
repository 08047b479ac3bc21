"""Hooks for Django's start-up and its `migrate` command."""

from typing import Any

from django.apps import AppConfig
from django.core.checks import register
from django.core.management import CommandError
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from backwave.contrib.django import checks, project, stores, test_db_hooks
from backwave.core.errors import BackwaveError
from backwave.store.base import engine_of


class BackwaveConfig(AppConfig):
    name = "backwave.contrib.django"
    label = "backwave"
    verbose_name = "backwave"

    def ready(self) -> None:
        connection_created.connect(test_db_hooks.follow)
        pre_migrate.connect(_install_schema, sender=self)
        register(checks.changed_driver)
        project.discover()
        if aliases := project.task_aliases():
            # Import it late, because before Django 6 the Tasks API is an optional package.
            from backwave.contrib.django.tasks.declaring import discover_tasks

            discover_tasks(aliases)


def _install_schema(using: str, **details: Any) -> None:
    """Migrate before the project's own migrations run, so that those can enqueue."""
    try:
        project.build_stores()
        for store in stores.on(using):
            with store:
                engine_of(store).raw_backend.open(auto_migrate=True)
    except BackwaveError as error:
        raise CommandError(error) from error
