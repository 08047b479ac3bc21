"""Press Ctrl-C or Ctrl-Break in a Windows process's console: `consoles.py PID c|break`.

It is a program of its own, because the sender must leave its console to join that one.
"""

import ctypes
import sys

if __name__ == "__main__":
    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.FreeConsole()
    event = ["c", "break"].index(sys.argv[2])
    if not (kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(event, 0)):
        raise ctypes.WinError(ctypes.get_last_error())
