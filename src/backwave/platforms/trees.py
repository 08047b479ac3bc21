"""A child process together with every process that it starts: measuring them, and killing them."""

import sys

if sys.platform == "win32":
    from backwave.platforms.windows_trees import (
        ProcessTree,
        Watchdog,
        can_measure_memory,
        enable_stack_dumps,
        kill_own_tree,
    )
else:
    from backwave.platforms.posix_trees import (
        ProcessTree,
        Watchdog,
        can_measure_memory,
        enable_stack_dumps,
        kill_own_tree,
    )

__all__ = ["ProcessTree", "Watchdog", "can_measure_memory", "enable_stack_dumps", "kill_own_tree"]
