"""`director run`: the parent of the instances and the router, where systemd is not."""

import logging
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.process import Command, on_stop
from triton_runtime.deployment import Deployment
from triton_runtime.director import host_checks
from triton_runtime.server.supervisor import START_SECONDS
from triton_runtime.server.supervisor.child_process import ChildProcess
from triton_runtime.server.supervisor.systemd import Systemd, for_children

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
STOP_SECONDS = 45


def _stop(stages: Sequence[Sequence[ChildProcess]]) -> None:
    try:
        for stage in stages:
            for part in stage:
                part.terminate()
            for part in stage:
                part.await_end(STOP_SECONDS)
    except KeyboardInterrupt:  # A second Ctrl-C, which each part takes as leave to cut requests.
        parts = [part for stage in stages for part in stage]
        for _ in range(2):
            for part in parts:
                part.child.send_signal(signal.SIGINT)
            time.sleep(TICK_SECONDS)
        for part in parts:
            part.await_end(STOP_SECONDS)


def run(
    deployment: Deployment,
    command_of: Callable[[str], Sequence[str | Path]],
    environment: Mapping[str, str],
    url: str,
    systemd: Systemd,
) -> None:
    """Run until a signal, after which the router and then the instances finish their requests.

    `command_of` gives the command line of the `router`, or of an `instance` but for its name.
    """
    environment = for_children(environment)
    host_checks.hold_lock(deployment, "director")
    for instance in deployment.instances.values():
        os.close(host_checks.take_over(deployment, instance))
    host_checks.require_ports(deployment, deployment.instances.values(), has_router=True)

    on_stop()
    routers: list[ChildProcess] = []
    instances: list[ChildProcess] = []
    with suppress(KeyboardInterrupt):
        try:
            for name in deployment.instances:
                command = Command([*command_of("instance"), name], environment)
                instances.append(ChildProcess(f"the instance {name}", command))
            routers.append(ChildProcess("the router", Command(command_of("router"), environment)))
            for part in (*instances, *routers):
                part.await_start(START_SECONDS)
            systemd.notify("READY=1")
            log.info("The dashboard is at %s/", url)
            log.info("The director is ready: TRITON_DIRECTOR_URL=%s", url)
            while True:
                time.sleep(TICK_SECONDS)
                systemd.feed_watchdog()
                for part in (*instances, *routers):
                    part.tend()
        finally:
            systemd.notify("STOPPING=1")
            _stop([routers, instances])
