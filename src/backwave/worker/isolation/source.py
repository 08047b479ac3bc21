"""Where a child finds the app. It is a fresh interpreter, so it must import what the worker has."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from backwave.core.errors import ConfigurationError
from backwave.store.engine import before_open

_MAIN = ("__main__", "__mp_main__")
_GUARD = 'put what it does besides declaring under `if __name__ == "__main__":`.'

is_child = False


@dataclass(frozen=True)
class AppSource:
    app: str
    """As `module:attribute`."""
    modules: list[str]
    """Those that hold the app, or its handlers or hooks, and so may add to it."""
    main: dict[str, str]
    """How `multiprocessing` would import the script."""
    jobs: list[str]
    isolated: list[str]
    hooks: int
    path: list[str]
    argv: list[str]
    folder: str
    python_path: str | None
    databases: dict[str, str] | None
    """Under Django, each alias's name, which its test runner changes."""

    def enter(self) -> None:
        """Make this process a child, with the worker's surroundings."""
        global is_child
        is_child = True
        sys.path[:], sys.argv[:] = self.path, self.argv
        os.chdir(self.folder)
        if self.python_path is None:
            del os.environ["PYTHONPATH"]
        else:
            os.environ["PYTHONPATH"] = self.python_path

    def import_app(self) -> object:
        if self.app.startswith("__main__:"):
            self.import_main()
        return pkgutil.resolve_name(self.app)

    def import_modules(self) -> Exception | None:
        """Gives the first error. It matters only if something is missing afterwards."""
        errors = []
        for name in self.modules:
            try:
                importlib.import_module(name)
            except Exception as error:
                errors.append(error)
        return errors[0] if errors else None

    def import_main(self) -> None:
        """Once. A script that enqueues as it is imported would do so again in every child."""
        from multiprocessing import spawn

        def refuse() -> None:
            raise ConfigurationError(f"The script uses the store as it is imported: {_GUARD}")

        main = {**self.main}
        self.main.clear()
        before_open.append(refuse)
        try:
            spawn.prepare(main)
        finally:
            before_open.remove(refuse)


def source_of(
    app: object, name: str | None, jobs: dict[str, Any], isolated: Iterable[str], hooks: list[Any]
) -> AppSource:
    """`jobs` has each wire name's function. `name` is the app's, if the command line gave one."""
    isolated = sorted(isolated)
    if is_child:
        raise ConfigurationError(f"A child cannot start a worker with children: {_GUARD}")
    holders, main = _holders(app), _main()
    named = [name] if name else [x for x in holders if main or not x.startswith("__main__:")]
    if not named:
        raise ConfigurationError(
            f"Job {isolated[0]!r} runs in a child process, which cannot import this app: keep it "
            "in a variable at the top level of a module or a script, as in app = App(url)."
        )
    modules = [holder.partition(":")[0] for holder in holders]
    modules += (getattr(each, "__module__", None) or "" for each in (*jobs.values(), *hooks))
    return AppSource(
        app=named[0],
        modules=[x for x in dict.fromkeys(modules) if x in sys.modules and x not in _MAIN],
        main=main if {*_MAIN} & {*modules} else {},
        jobs=list(jobs),
        isolated=isolated,
        hooks=len(hooks),
        path=[os.path.abspath(entry) for entry in sys.path],
        argv=sys.argv,
        folder=os.getcwd(),
        python_path=os.environ.get("PYTHONPATH"),
        databases=_django_databases(),
    )


def _holders(app: object) -> list[str]:
    """The script comes last, since importing it is most likely to do harm."""
    found = [
        f"{name}:{attribute}"
        for name, module in sys.modules.copy().items()
        if name != "__mp_main__" and type(module) is type(sys)
        for attribute, value in vars(module).copy().items()
        if value is app
    ]
    return sorted(found, key=lambda holder: holder.startswith("__main__:"))


def _main() -> dict[str, str]:
    script = sys.modules["__main__"]
    if name := getattr(getattr(script, "__spec__", None), "name", None):
        return {} if name.rpartition(".")[2] == "__main__" else {"init_main_from_name": name}
    path = getattr(script, "__file__", None) or ""
    return {"init_main_from_path": os.path.abspath(path)} if os.path.isfile(path) else {}


def _django_databases() -> dict[str, str] | None:
    django = sys.modules.get("django.apps")
    if not (django and django.apps.ready and os.environ.get("DJANGO_SETTINGS_MODULE")):
        return None
    databases = importlib.import_module("django.db").connections.settings
    return {alias: str(each["NAME"]) for alias, each in databases.items() if each["NAME"]}
