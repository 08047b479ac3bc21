"""What a kill reaches, when processes come and go between two listings of them."""

import os
import subprocess
from contextlib import closing

import psutil
import pytest

from backwave.platforms import posix_trees
from support.waiting import wait_until
from tests.faults.scene import is_gone

PROGRAM = """
import subprocess
subprocess.Popen(["sh", "-c", "sleep 600; true"], start_new_session=True).wait()
"""


@pytest.fixture
def tree():
    """A child, a shell in a session of its own, and the shell's program."""
    with closing(posix_trees.Watchdog()) as watchdog:
        made = posix_trees.ProcessTree(["-ISc", PROGRAM], os.environ, [], watchdog)
        root = psutil.Process(made.process.pid)
        wait_until(lambda: len(root.children(recursive=True)) == 2)
        [shell] = root.children()
        [program] = shell.children()
        yield made, shell.pid, program.pid
        made.kill()


def test_a_session_that_was_noted_is_killed_after_the_child_has_crashed(tree):
    made, shell, program = tree
    made.note_sessions(at_once=True)
    made.process.kill()
    made.process.wait()

    made.kill()

    wait_until(lambda: is_gone(shell) and is_gone(program), timeout=20)


def test_a_process_that_starts_during_a_kill_is_killed_too(tree, monkeypatch):
    made, shell, program = tree
    real = posix_trees._processes

    def without_the_program_while_its_parent_lives():
        table = real()
        has_parent = any(each.pid == shell for each in table)
        return [each for each in table if not (each.pid == program and has_parent)]

    with monkeypatch.context() as patch:
        patch.setattr(posix_trees, "_processes", without_the_program_while_its_parent_lives)
        made.kill()

    wait_until(lambda: is_gone(program), timeout=20)


def test_a_stranger_that_got_the_id_of_a_noted_process_is_spared(tree, monkeypatch):
    made, shell, _ = tree
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        earlier = posix_trees._Listed(stranger.pid, shell, stranger.pid, "long ago", 0)
        table = [each for each in posix_trees._processes() if each.pid != stranger.pid]
        with monkeypatch.context() as patch:
            patch.setattr(posix_trees, "_processes", lambda: [*table, earlier])
            made.note_sessions(at_once=True)

        made.kill()

    assert stranger.returncode == 0
