"""From an APP or a TARGET on the command line to an `App`."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import ModuleType

from backwave.app import App, app_context_of, clients_of
from backwave.client import Client
from backwave.core.checks import nearest
from backwave.core.errors import ConfigurationError
from backwave.store.base import engine_of
from backwave.store_urls import store_for

_DOTTED = r"[\w-]+(?:\.[\w-]+)*"
_APP = re.compile(rf"({_DOTTED}):({_DOTTED})")
_PATH = re.compile(r"([\w./\\~ -]+?)(\.py)?(?::(\w*))?")


def is_database(text: str) -> bool:
    return "://" in text or "=" in text or text.startswith("sqlite:")


def split_app_name(text: str) -> tuple[str, str]:
    named = _APP.fullmatch(text)
    if not named or is_database(text) or named[1].endswith(".py"):
        raise ConfigurationError(_malformed(text))
    return named[1], named[2]


def load_app(text: str) -> App:
    """Import `module:attribute`. An error inside the module keeps its traceback."""
    module, attributes = split_app_name(text)
    if (folder := os.getcwd()) not in sys.path:
        sys.path.insert(0, folder)
    if os.environ.get("DJANGO_SETTINGS_MODULE") and importlib.util.find_spec("django"):
        from backwave.contrib.django.project import boot

        boot()  # The module may import models.
    found: object = _import(module)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            apps = [
                name
                for name, value in getattr(found, "__dict__", {}).items()
                if isinstance(value, App)
            ]
            advice = nearest(attribute, apps) if apps else "build one there, as in app = App(url)."
            raise ConfigurationError(f"{module} has no App named {attributes!r}: {advice}")
        found = getattr(found, attribute)
    if not isinstance(found, App):
        raise ConfigurationError(
            f"{text} is a {type(found).__name__}, not a backwave App: name the variable that holds "
            "App(...)."
        )
    return found


def load_target(text: str, schema: str | None = None, *, create: bool = False) -> App:
    """An APP, or an app with no jobs on a database URL.

    A URL is easily mistyped, so it makes no SQLite file unless `create` says so, and no table.
    """
    if not is_database(text):
        if schema is not None:
            raise ConfigurationError("--schema goes with a database URL: an APP names its own.")
        return load_app(text)
    store = store_for(text, schema)
    engine_of(store).auto_migrate = False
    if not create:
        engine_of(store).raw_backend.check_exists()
    return App(lambda: store)


@contextmanager
def opened(text: str, schema: str | None, shard: str | None) -> Iterator[Client]:
    """The one store that a command acts on."""
    with closing(load_target(text, schema)) as app:
        yield one_store(app, shard)


def one_store(app: App, shard: str | None) -> Client:
    if shard is None and len(app.shards) > 1:
        listed = app_context_of(app).shards.listed()
        raise ConfigurationError(f"The app has {listed}: choose one with --shard NAME.")
    return next(iter(every_store(app, shard).values()))


def every_store(app: App, shard: str | None) -> dict[str | None, Client]:
    """By shard, or under None for an app with one store."""
    return clients_of(app) if shard is None else {shard: app.shard(shard)}


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not error.name or not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and something that it imports is not.
        package = error.name.rpartition(".")[0]
        places = getattr(sys.modules[package], "__path__", []) if package else [os.getcwd()]
        found = (path.stem for place in places for path in Path(place).glob("*"))
        beside = {f"{package}.{stem}".lstrip(".") for stem in found} - {error.name}
        advice = nearest(error.name, beside)
        if not advice.endswith("?"):
            advice = f"check the name, and that it can be imported from {os.getcwd()}."
        raise ConfigurationError(f"There is no module {error.name!r}: {advice}") from None


def _malformed(text: str) -> str:
    """Quote the text only if it is too simple to hold a password."""
    if is_database(text):
        return "This command needs the jobs' code, not a database URL: give module:attribute."
    if not (path := _PATH.fullmatch(text)):
        return "That is neither module:attribute nor a URL such as postgresql://USER@HOST/DATABASE."
    if text.endswith((".db", ".sqlite", ".sqlite3")):
        return f"A SQLite file is named by its URL: write sqlite:///{text}."
    module = re.sub(r"[/\\]", ".", path[1]).strip(".")
    return f"APP is module:attribute: write {module}:{path[3] or 'app'}."
