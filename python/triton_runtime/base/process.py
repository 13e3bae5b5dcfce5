"""Starting other programs: always from an argument list, never through a shell."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FrameType
from typing import IO, NoReturn, TypeVar

from triton_runtime.base.errors import Error
from triton_runtime.base.redaction import redacted

STDOUT, STDERR = 1, 2
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

Result = TypeVar("Result")


class Child(subprocess.Popen[bytes]):
    def has_ended(self) -> bool:
        return self.poll() is not None


def settle(future: Future[Result], work: Callable[[], Result]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """An executor would not let the process exit while the work is stalled."""
    future: Future[Result] = Future()
    threading.Thread(target=settle, args=(future, work), daemon=True).start()
    return future


async def in_thread(work: Callable[[], Result]) -> Result:
    """Await blocking work in a thread of its own. A few long loads would fill an executor."""
    import asyncio  # The commands that need this have it already, and the others must not pay.

    return await asyncio.shield(asyncio.wrap_future(in_background(work)))


def on_stop(
    handler: Callable[[int, FrameType | None], object] = signal.default_int_handler,
) -> None:
    """By default each of these signals unwinds as Ctrl-C does, so that clean-ups run."""
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handler)


def find_program(name: str, environment: Mapping[str, str], role: str) -> str:
    if found := shutil.which(name, path=environment.get("PATH", os.defpath)):
        return found
    raise Error(f"{role} is {name!r}, which is missing or not executable. Check its path.")


def find_shell(environment: Mapping[str, str]) -> str:
    """For a user's own shell code."""
    return shutil.which("bash", path=environment.get("PATH", os.defpath)) or "/bin/sh"


def _prctl(option: int, value: int) -> Callable[[], object]:
    import ctypes

    return partial(ctypes.CDLL(None).prctl, option, value)


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)()


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    prepare: Callable[[], object] | None = None
    """What `start` has the child do before it becomes the program."""

    def __str__(self) -> str:
        """For a shell, with what looks like a secret left out."""
        return shlex.join(redacted(list(map(str, self.arguments))))

    def output(self, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
        """Run to the end and return stdout, unless that is redirected. Stderr passes through."""
        result = subprocess.run(
            self.arguments, env=self.environment, stdin=stdin, stdout=stdout or subprocess.PIPE
        )
        if result.returncode:
            program = Path(self.arguments[0]).name
            raise Error(f"{program} failed with status {result.returncode}. Its reason is above.")
        return os.fsdecode(result.stdout or b"").strip()

    def ask(self, text: str, directory: Path | None = None) -> subprocess.CompletedProcess[str]:
        """Run to the end with `text` as stdin, and keep both outputs."""
        run = partial(subprocess.run, self.arguments, env=self.environment, cwd=directory)
        return run(input=text, capture_output=True, encoding="utf-8", errors="replace")

    def attempt(self, seconds: float) -> tuple[bool, str]:
        """Whether it succeeded in time, and all that it said or why it could not run."""
        try:
            result = subprocess.run(
                self.arguments,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return False, f"no answer in {seconds:g} s"
        except OSError as error:
            return False, str(error.strerror)
        return result.returncode == 0, result.stdout.decode(errors="replace").strip()

    def start(
        self, stdout: IO[bytes] | int, stderr: IO[bytes] | int, descriptors: Sequence[int] = ()
    ) -> Child:
        """Start it in a session of its own. It gets SIGTERM when the calling thread dies."""
        follow_parent = _prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        return Child(
            self.arguments,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=descriptors,
            start_new_session=True,
            preexec_fn=lambda: (self.prepare and self.prepare(), follow_parent()),
        )

    def replace_this_process(self) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        # Python ignores these two, and an ignored signal outlives exec.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        arguments = list(map(str, self.arguments))
        if self.environment is None:
            os.execv(arguments[0], arguments)
        os.execve(arguments[0], arguments, self.environment)

    @contextmanager
    def running(self, log: IO[bytes] | None = None, grace: float = 35) -> Iterator[Child]:
        """Run for the length of the block, with all output in `log` or else in a pipe.

        The program gets SIGTERM when the block ends or this process dies, and its process group
        gets SIGKILL if it outlasts `grace` seconds.
        """
        with self.start(log or subprocess.PIPE, subprocess.STDOUT) as child:
            try:
                yield child
            finally:
                child.terminate()
                try:
                    child.wait(grace)
                except (subprocess.TimeoutExpired, KeyboardInterrupt):
                    os.killpg(child.pid, signal.SIGKILL)
