"""Running a command that is killed, or meets an error, at one of its file operations."""

import contextlib
import errno
import io
import itertools
import os
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest

from triton_runtime.base import files
from triton_runtime.cli.group import main

STEPS = {
    *("chmod", "fchmod", "flush", "fsync", "link", "mkdir", "open", "rename"),
    *("replace", "rmdir", "symlink", "unlink", "utime", "write"),
}


def call(user, *arguments):
    """Run a command in this process, for speed, and return its status."""
    silence = io.TextIOWrapper(io.BytesIO())
    with (
        mock.patch.dict(os.environ, user.environment(), clear=True),
        contextlib.redirect_stdout(silence),
        contextlib.redirect_stderr(silence),
        pytest.raises(SystemExit) as ending,
    ):
        main(list(map(str, arguments)))
    assert b"unexpected" not in silence.buffer.getvalue()
    return ending.value.code


def is_file_operation(frame, event, function, counts_reads):
    if event == "call":
        return frame.f_code is files.call_libc.__code__
    if event != "c_call" or function.__name__ not in STEPS:
        return False
    if frame.f_code is Path.open.__code__ and frame.f_locals["mode"] in ("r", "rb"):
        return counts_reads
    if frame.f_code is Path.mkdir.__code__:
        return not frame.f_locals["self"].exists()
    owner = function.__self__
    is_file = isinstance(owner, io.BufferedWriter | io.BufferedRandom)
    return is_file or getattr(owner, "__name__", "") in ("posix", "io", "_io")


def interrupted(user, arguments, step, fault):
    """Run a command that meets `fault` at one file operation. False if it has fewer."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 1, -signal.SIGKILL)
        return status != 0
    steps = itertools.count()

    def watch(frame, event, function):
        if is_file_operation(frame, event, function, fault == errno.EIO) and next(steps) == step:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(fault, os.strerror(fault))

    try:
        threading.setprofile(watch)
        sys.setprofile(watch)
        call(user, *arguments)
        os._exit(int(next(steps) > step))
    finally:
        os._exit(2)
