"""The checks of `make docs` notice what they are meant to."""

from support.api_reference import undocumented
from support.manual import broken_links

EXPORTS = '''
from enum import Enum

__all__ = ["App", "State", "unlisted"]

class App:
    """An app.

    Args:
        store: Where the jobs are.
    """
    def __init__(self, store=None, clock=None): ...
    def run(self): ...
    def job(self, name, *, queue="default"):
        """Declare a job."""
    def _private(self): ...

class State(Enum):
    """A state."""
    NEW = 1

def unlisted():
    """It has a docstring."""
'''


def test_each_kind_of_undocumented_name_is_reported(tmp_path):
    (tmp_path / "backwave").mkdir()
    (tmp_path / "backwave" / "__init__.py").write_text("from backwave.exports import *")
    (tmp_path / "backwave" / "exports.py").write_text(EXPORTS)
    faults = undocumented(tmp_path, "::: backwave.App\n::: backwave.State\n")
    assert [fault.split(": add")[0] for fault in faults] == [
        "backwave.App has no paragraph for its option `clock`",
        "backwave.App.run has no docstring.",
        "backwave.App.job has no paragraph for its option `queue`",
        "backwave.State.NEW has no docstring.",
        "backwave.unlisted is not in the API reference",
    ]


def test_a_link_must_lead_to_a_file_of_the_site_and_to_a_heading_there(tmp_path):
    (site := tmp_path / "site").mkdir()
    (tmp_path / "outside.py").touch()
    (site / "b.html").write_text('<h2 id="there">')
    links = ["b.html#there", "https://example.invalid/", "../outside.py", "b.html#gone", "c.png"]
    (site / "a.html").write_text("".join(f'<a href="{link}">' for link in links))
    assert [fault.split()[3].rstrip(",") for fault in broken_links(site)] == links[2:]
