"""The pipeline example, run as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path


def test_a_killed_worker_repeats_only_the_call_that_was_under_way_and_for_nothing(database_url):
    done = subprocess.run(
        [sys.executable, "-m", "examples.pipeline"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"DATABASE_URL": database_url},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-4:] == [
        "embed: 3 called, 3 charged",
        "draft: 2 called, 1 charged",
        "post: 1 called, 1 charged",
        "ok: nothing was paid for twice",
    ]
