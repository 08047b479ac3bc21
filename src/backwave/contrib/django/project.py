"""Finding a project's jobs, and the app that runs them."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TypeVar

import django
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from backwave.app import App, clients_of
from backwave.contrib.django.stores import store
from backwave.core.errors import ConfigurationError
from backwave.jobs.registry import Jobs, is_included

T = TypeVar("T")

_TASK_BACKEND = "backwave.contrib.django.tasks.TaskBackend"


def boot(databases: Mapping[str, str] | None = None) -> None:
    """Set Django up for a command of ours, unless `manage.py` has.

    A worker's child is given the name of each of its `databases`, which may be a test's.
    """
    if not apps.ready:
        try:
            settings.INSTALLED_APPS  # noqa: B018 - It imports the settings.
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                f"Django's settings cannot be imported ({error}): check DJANGO_SETTINGS_MODULE, "
                "and run this from the folder of manage.py."
            ) from None
        for alias, name in (databases or {}).items():
            settings.DATABASES.get(alias, {})["NAME"] = name
        django.setup()
    if task_aliases() and (urls := getattr(settings, "ROOT_URLCONF", None)):
        importlib.import_module(urls)  # A task may be declared wherever a view can reach it.


def discover() -> None:
    """Import every `jobs` module, and add to the project's app the jobs that have no app."""
    for name in modules_named("jobs"):
        importlib.import_module(name)
    for jobs in members("jobs", Jobs).values():
        if not (isinstance(jobs, App) or is_included(jobs)):
            the_app().include(jobs)
    if hasattr(settings, "BACKWAVE_ON_REFUSAL") and the_app() is not _default_app():
        raise ConfigurationError(
            "BACKWAVE_ON_REFUSAL is for the app that backwave makes, but this project has its own: "
            "remove the setting, and pass on_refusal to App(...)."
        )


def the_app() -> App:
    found = _apps()
    if len(found) > 1:
        raise ConfigurationError(
            f"This project has several backwave apps ({', '.join(found)}): "
            f'name the main one in the settings, as in BACKWAVE_APP = "{next(iter(found))}".'
        )
    return next(iter(found.values()))


def build_stores() -> None:
    """An app may have been given a function that makes its store."""
    for app in (*_apps().values(), *members("jobs", App).values()):
        for client in clients_of(app).values():
            client.store  # noqa: B018


def task_aliases() -> list[str]:
    configured = getattr(settings, "TASKS", {}).items()
    return [alias for alias, backend in configured if backend.get("BACKEND") == _TASK_BACKEND]


def modules_named(name: str) -> Iterator[str]:
    """The modules of that name in the package of the settings, and in each installed app."""
    root = sys.modules.get((getattr(settings, "SETTINGS_MODULE", None) or "").partition(".")[0])
    packages: list[ModuleType | None] = [root, *(each.module for each in apps.get_app_configs())]
    for package in dict.fromkeys(packages):
        if package and package.__name__ != __package__ and module_has_submodule(package, name):
            yield f"{package.__name__}.{name}"


def members(name: str, kind: type[T]) -> dict[str, T]:
    """Each object of a kind in those of the modules that are imported, by `module:attribute`."""
    found: dict[int, tuple[str, T]] = {}
    for module in filter(None, map(sys.modules.get, modules_named(name))):
        for attribute, value in list(vars(module).items()):
            if issubclass(type(value), kind):  # `isinstance` would evaluate Django's lazy objects.
                found.setdefault(id(value), (f"{module.__name__}:{attribute}", value))
    return dict(found.values())


def _apps() -> dict[str, App]:
    if (path := getattr(settings, "BACKWAVE_APP", None)) is None:
        return members("jobs", App) or {f"{__package__}:app": _default_app()}
    advice = f'BACKWAVE_APP is {path!r}: set it to the module:attribute of an App, as "a.jobs:app"'
    try:
        app = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise ConfigurationError(f"{advice} ({error}).") from error
    if not isinstance(app, App):
        raise ConfigurationError(f"{advice}.")
    return {path: app}


@functools.cache
def _default_app() -> App:
    return App(store(), on_refusal=getattr(settings, "BACKWAVE_ON_REFUSAL", "return"))
