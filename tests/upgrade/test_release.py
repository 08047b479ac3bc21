"""What the other tests here call the release is the release."""

import subprocess

import pytest

from support import release
from support.processes import ROOT
from support.snippets import Released, SnippetFailed


def test_every_module_of_a_released_process_is_the_released_commit_s():
    with Released() as released:
        modules = released(
            """
            import backwave.cli, pathlib, sys
            files = [m.__file__ for name, m in sys.modules.items() if name.startswith("backwave")]
            {file: pathlib.Path(file).read_text() for file in files}
            """
        )
        with pytest.raises(SnippetFailed, match="No module named 'backwave.store_urls'"):
            released("import backwave.store_urls")  # Only later code has it.

    assert len(modules) > 50
    for file, text in modules.items():
        path = "src" + file.removeprefix(str(release.unpacked()))
        show = ["git", "show", f"{release.COMMIT}:{path}"]
        assert text == subprocess.check_output(show, cwd=ROOT, text=True)


def test_a_process_that_has_imported_today_s_code_cannot_pass_for_the_release(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)  # Restores the path afterwards.
    with pytest.raises(RuntimeError, match="not from the release"):
        release.activate()


def test_a_clone_without_the_commit_is_told_what_to_fetch(tmp_path):
    with pytest.raises(RuntimeError, match="git fetch --unshallow"):
        release.unpacked("0000000", tmp_path)
