"""Temporary files in memory, where no test waits for a disk that the others keep busy."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

_MEMORY = Path("/dev/shm")
_ROOM = 4 * 2**30


def use_memory_folder() -> Path | None:
    """Make a new folder the `TMPDIR` of this process and its children, unless one is set.

    None where the machine has no such place that is large enough and may hold programs.
    """
    if sys.platform != "linux" or "TMPDIR" in os.environ or not os.access(_MEMORY, os.W_OK):
        return None
    if shutil.disk_usage(_MEMORY).free < _ROOM or os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC:
        return None
    folder = Path(tempfile.mkdtemp(prefix="backwave-tests-", dir=_MEMORY))
    folder.chmod(0o1777)  # Like /tmp. Under root, the server runs as `nobody`.
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    return folder
