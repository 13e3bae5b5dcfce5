"""Stops every thread of a process but its first, until stdin closes. It then looks alive."""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

SEIZE, INTERRUPT, ALL_THREADS = 0x4206, 0x4207, 0x40000000


def let_go():
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    ptrace = ctypes.CDLL(None).ptrace
    for task in Path(f"/proc/{sys.argv[1]}/task").iterdir():
        for request in (SEIZE, INTERRUPT) if task.name != sys.argv[1] else ():
            assert ptrace(request, int(task.name), None, None) == 0 or not task.exists()
    print("frozen", flush=True)
    threading.Thread(target=let_go, daemon=True).start()
    # A traced thread that is killed stays until its tracer has heard of it.
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, ALL_THREADS)
