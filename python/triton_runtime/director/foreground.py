"""`director run`: the parent of the instances and the router, where systemd is not."""

import logging
import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from triton_runtime.base.process import Command, on_stop
from triton_runtime.director import host_checks
from triton_runtime.director.config import Config
from triton_runtime.serving.supervisor import START_SECONDS
from triton_runtime.serving.supervisor.companion import Companion
from triton_runtime.serving.supervisor.systemd import for_children

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
STOP_SECONDS = 45


def _stop(stages: Sequence[Sequence[Companion]]) -> None:
    try:
        for stage in stages:
            for part in stage:
                part.child.terminate()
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


def run(config: Config, ourselves: Sequence[str], environment: Mapping[str, str], url: str) -> None:
    """Until a signal, after which the router and then the instances finish their requests."""
    environment = for_children(environment)
    host_checks.hold_lock(config, "director")
    for instance in config.instances.values():
        os.close(host_checks.take_over(config, instance))
    host_checks.require_ports(config, config.instances.values(), has_router=True)

    def command(part: str, *more: str) -> Command:
        return Command([*ourselves, "director", part, config.file, *more], environment)

    on_stop()
    routers: list[Companion] = []
    instances: list[Companion] = []
    with suppress(KeyboardInterrupt):
        try:
            for name, instance in config.instances.items():
                title = f"the instance {name}"
                instances.append(Companion(title, command("instance", name), instance.endpoints[0]))
            routers.append(Companion("the router", command("router"), config.listen))
            for part in (*instances, *routers):
                part.await_start(START_SECONDS)
            log.info("The dashboard is at %s/", url)
            log.info("The director is ready: TRITON_DIRECTOR_URL=%s", url)
            while True:
                time.sleep(TICK_SECONDS)
                for part in (*instances, *routers):
                    part.tend()
        finally:
            _stop([routers, instances])
