"""Run as a script: kills a player, and whatever it started, once standard input gives a byte or closes.

The trainer holds the other end, which closes however it dies. Unity does not notice that while it loads or hangs.
"""

import contextlib
import os
import signal
import subprocess
import sys

if __name__ == "__main__":
    sys.stdin.buffer.read(1)
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", sys.argv[1]], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a dead group.
            os.killpg(int(sys.argv[1]), signal.SIGKILL)
