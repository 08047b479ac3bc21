"""Lines of Python, run here or in one long-lived process on the released wheel.

Either way the names that they define stay defined, and the value of a last expression comes back
as JSON data, so that the two can be compared.
"""

import ast
import json
import subprocess
import sys
import textwrap
import traceback
from typing import Any, Self

import msgspec

from support import release
from support.processes import ROOT


class SnippetFailed(Exception):
    """Holds the traceback from the other process."""


class Today:
    """Runs snippets in this process."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {}

    def __call__(self, source: str, **names: Any) -> Any:
        self.names |= names
        module = ast.parse(textwrap.dedent(source))
        last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else None
        exec(compile(module, "<snippet>", "exec"), self.names)
        value = last and eval(compile(ast.Expression(last), "<snippet>", "eval"), self.names)
        return json.loads(msgspec.json.encode(value, enc_hook=repr))


class Released:
    """Runs snippets on the released wheel, until the end of the `with` block."""

    def __enter__(self) -> Self:
        self._process = subprocess.Popen(
            [sys.executable, *release.PYTHON_M, __name__],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._process.kill()
        self._process.communicate()

    def __call__(self, source: str, **names: Any) -> Any:
        print(json.dumps([source, names]), file=self._process.stdin, flush=True)
        try:
            reply = self._process.stdout.readline()
        except BaseException:
            self._process.kill()  # Or its late reply would pass for that of the next snippet.
            raise
        if not reply:
            raise SnippetFailed(f"The release's process ended with {self._process.wait()}.")
        value, failure = json.loads(reply)
        if failure:
            raise SnippetFailed(failure)
        return value


def _serve() -> None:
    run, replies, sys.stdout = Today(), sys.stdout, sys.stderr
    for source, names in map(json.loads, sys.stdin):
        try:
            reply = run(source, **names), None
        except Exception:
            reply = None, traceback.format_exc()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
