"""Under gevent, an enqueue that waits lets the other greenlets run."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("patched", ["early", "late"])
def test_no_wait_freezes_the_process(database_url, processes, patched):
    web = processes.python(Path(__file__).with_name("greenlets.py"), database_url, patched)
    assert web.wait(120) == 0
    assert web.output.endswith("all done\n")
