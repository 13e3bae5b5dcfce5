"""Starting the server in the background, and returning when it is ready."""

import gc
import logging
import os

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command, on_stop
from triton_runtime.host import processes
from triton_runtime.host.launch import Launch
from triton_runtime.server.live.readiness import Readiness, listens

log = logging.getLogger(__name__)

SECONDS = 30
GRACE_SECONDS = 3


def start_in_background(command: Command, launch: Launch, readiness: Readiness) -> None:
    """A server that is not ready in time is stopped."""
    on_stop()
    pid = os.fork()
    if not pid:
        try:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            marked = Launch.now(launch.content).mark(command.environment or {})
            Command(command.arguments, marked).replace_this_process()
        except OSError as error:
            log.error("%s: %s", command.arguments[0], error.strerror)
        finally:
            os._exit(1)

    gc.enable()  # This may be a long wait.
    server, seconds = Process(pid), readiness.settings.timeout or SECONDS
    try:
        is_ready = readiness.awaited(server, seconds)
        if not is_ready and processes.is_alive(server):
            is_loading = not listens(server, readiness.endpoint)
            cause = "it is still loading" if is_loading else readiness.failure
            raise Error(
                f"Triton is not ready after {seconds:g} s, and was stopped: {cause}. "
                "Raise TRITON_SERVE_READY_TIMEOUT if it needs longer."
            )
    except BaseException:
        processes.stop([server], GRACE_SECONDS)
        raise
    if not is_ready:
        failure = Error("the start failed. Its reason is above.")
        failure.exit_code = max(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 1)
        raise failure
    log.info("Triton is ready, and stays in the background as pid %s", pid)
