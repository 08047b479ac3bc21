"""Press Ctrl-C in the console of a Windows process: `consoles.py PID`.

It is a program of its own, because the sender must leave its console to join that one.
"""

import ctypes
import sys

if __name__ == "__main__":
    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.FreeConsole()
    if not (
        kernel.AttachConsole(int(sys.argv[1]))
        and kernel.SetConsoleCtrlHandler(None, True)  # So that the sender ignores it.
        and kernel.GenerateConsoleCtrlEvent(0, 0)
    ):
        raise ctypes.WinError(ctypes.get_last_error())
