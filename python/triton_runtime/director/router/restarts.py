"""Restarting the instances one at a time, so that they run what is installed and in the file."""

import os
import signal

from psutil import Process

from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.loader import Loader
from triton_runtime.director.router.member import Member
from triton_runtime.director.router.progress import Report
from triton_runtime.gateway.failures import ApiError
from triton_runtime.host import launch, processes

# To let Triton stop, and for whoever starts it again to pause first.
RETURN_SECONDS = 150


async def _await_return(fleet: Fleet, member: Member, earlier: Process) -> None:
    wanted, advice = fleet.ledger.models(member.name), f"See {fleet.config.log_of(member.name)}."

    def is_settled() -> bool:
        has_failed = any(one.state == "failed" and one.name in wanted for one in member.models)
        return has_failed or wanted <= member.ready.keys()

    if not await member.until(lambda: member.is_up() and member.server != earlier, RETURN_SECONDS):
        raise ApiError(503, f"{member.name} has not come back: {member.problem}. {advice}")
    await member.until(is_settled, fleet.config.load_seconds)
    if absent := sorted(wanted - member.ready.keys()):
        cause = f"{absent[0]} on {member.name} is {member.state_of(absent[0])}."
        raise ApiError(503, f"{cause} {advice} The instances after it were left as they are.")


async def restart_each(fleet: Fleet, loader: Loader, report: Report) -> None:
    """Meanwhile an instance's requests go to another that has the model, or wait."""
    fleet.upgrade()
    await fleet.stock.refresh()
    for member in fleet:
        async with loader.locking([member.name]):
            server = member.server
            if not (server and member.is_up() and (supervisor := launch.supervisor_of(server))):
                cause = f"{member.name} is down: {member.problem or 'it has no supervisor'}."
                raise ApiError(503, f"{cause} Run this again when it is back.")
            models = sorted(fleet.ledger.models(member.name))
            for model in models:
                report(member, model, "restarting")
            async with member.pausing(fleet.occupants(member), fleet.config.load_seconds):
                processes.send([supervisor], signal.SIGTERM, 0)
                await _await_return(fleet, member, server)
            for model in models:
                report(member, model, "ready")


def router_is_outdated(fleet: Fleet) -> bool:
    """Without a release to compare, as under pip, its code may have been upgraded."""
    started = fleet.started_from
    has_newer = started is None or started.release != started.installed
    return has_newer or fleet.file.newest != fleet.config


def stop_router() -> None:
    """As for an instance, systemd or `director run` starts it again."""
    os.kill(os.getpid(), signal.SIGTERM)
