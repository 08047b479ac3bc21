"""Real processes that a test starts, and that are gone when it ends."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parent.parent
WINDOWS = sys.platform == "win32"


class Process(subprocess.Popen):
    """Its output and errors go to one file."""

    def __init__(self, command: list[str], log: Path, cwd: Path, env: Mapping[str, str]) -> None:
        self._log = log
        with log.open("wb") as output:
            super().__init__(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                creationflags=subprocess.CREATE_NO_WINDOW if WINDOWS else 0,  # Its own console.
            )

    def press_ctrl_c(self) -> None:
        """As in a terminal, it reaches the children too."""
        if WINDOWS:
            sender = [sys._base_executable, "-IS", ROOT / "support/consoles.py", str(self.pid)]
            subprocess.run(sender, check=True, creationflags=subprocess.DETACHED_PROCESS)
        else:
            os.killpg(self.pid, signal.SIGINT)

    def ask_to_stop(self) -> None:
        """As a service manager does."""
        if WINDOWS:
            self.press_ctrl_c()
        else:
            self.terminate()

    def kill_all(self) -> None:
        """With any children of its own."""
        if WINDOWS:
            import psutil

            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            self.kill()
        else:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    @property
    def output(self) -> str:
        """What it has printed so far."""
        return self._log.read_text(errors="replace")


class Processes:
    """Starts processes in `folder`. They can import from there, and from the repository's root."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[Process] = []

    def python(self, *arguments: object, **env: object) -> Process:
        """Run Python with these arguments, and these variables added to the environment."""
        added = {"PYTHONPATH": f"{self.folder}{os.pathsep}{ROOT}", "PYTHONUNBUFFERED": 1, **env}
        process = Process(
            [sys.executable, *map(str, arguments)],
            self.folder / f"process-{len(self.started)}.log",
            self.folder,
            os.environ | {name: str(value) for name, value in added.items()},
        )
        self.started.append(process)
        return process

    def worker(self, app: str, *options: object, **env: object) -> Process:
        """Run `backwave worker APP ...`."""
        return self.python("-m", "backwave", "worker", app, *options, **env)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for process in self.started:
            process.kill_all()
            process.wait()
