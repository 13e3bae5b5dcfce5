"""Restarting the instances one at a time, so that they run what is installed and in the file."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.deployment import INSTALLED, SourceSpec
from triton_runtime.host import launch, processes
from triton_runtime.host.releases import StartedFrom
from triton_runtime.server.ledger import Holder
from triton_runtime.server.model_set.staging import Staging
from triton_runtime.server.pool.changes import Change
from triton_runtime.server.pool.errors import ChangeError, ModelsFailed
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.pool.instance_pool import InstancePool
from triton_runtime.server.pool.loader import LoadOptions
from triton_runtime.server.pool.progress import Report
from triton_runtime.server.pool.rollout import Candidates

# To let Triton stop, and for whoever starts it again to pause first.
RETURN_SECONDS = 150


class Restarts:
    def __init__(
        self, pool: InstancePool, started_from: StartedFrom | None, upgrade: Callable[[], None]
    ) -> None:
        """`upgrade` switches the installed models to those of the installed release."""
        self._pool, self._started_from, self._upgrade = pool, started_from, upgrade
        self._is_upgraded = False

    def is_on_hold(self, source: SourceSpec) -> bool:
        """Return whether these are installed models of a release that the instances don't run yet.

        That happens when the router alone has been restarted since an update, as after a crash.
        """
        if source != INSTALLED or self._is_upgraded or self._started_from is None:
            return False
        theirs = {one.started_from.release for one in self._pool if one.started_from}
        return bool(theirs - {self._started_from.release})

    async def _await_return(self, instance: Instance, earlier: Process) -> None:
        """Wait until the instance is back, and each of its models has loaded or failed."""
        deployment, wanted = self._pool.deployment, self._pool.ledger.models(instance.name)

        def is_settled() -> bool:
            return all(name in instance.ready or instance.has_failed(name) for name in wanted)

        if not await instance.until(
            lambda: instance.is_up() and instance.server != earlier, RETURN_SECONDS
        ):
            advice = f"See {deployment.log_of(instance.name)}."
            raise ChangeError(
                503, f"{instance.name} has not come back: {instance.problem}. {advice}"
            )
        await instance.until(is_settled, deployment.load_seconds)

    async def _restart(self, instance: Instance, staging: Staging) -> list[str]:
        """Restart an instance with the newest content. Return a line for each model that fails.

        Such a model gets its last good content back before its requests go on.
        """
        pool, server = self._pool, instance.server
        if not (server and instance.is_up() and (supervisor := launch.supervisor_of(server))):
            cause = f"{instance.name} is down: {instance.problem or 'it has no supervisor'}."
            raise ChangeError(503, f"{cause} Run this again when it is back.")
        wanted = instance.with_steps(sorted(pool.ledger.models(instance.name)))
        candidates = Candidates(pool.models.repository, staging)
        async with instance.pausing(pool.loader.occupants(instance), pool.deployment.load_seconds):
            try:
                for name in staging.needs(wanted):
                    await candidates.begin(name)
                processes.send([supervisor], signal.SIGTERM, 0)
                await self._await_return(instance, server)
            finally:
                is_back = instance.server != server
                for name in list(candidates.under_way):
                    await candidates.end(name, has_loaded=is_back and name in instance.ready)
            lines = []
            for name in [name for name in wanted if name not in instance.ready]:
                failure = instance.supervisor.failures.get(name) or instance.state_of(name)
                with suppress(Error):  # It is judged below.
                    await instance.load(name, pool.deployment.load_seconds)
                outcome = (
                    "Its last good content answers." if name in instance.ready else "It is down."
                )
                lines.append(f"{name} did not load on {instance.name}: {failure}. {outcome}")
            return lines

    async def _update_overwritten(self, report: Report) -> None:
        """Update the models whose last good content is only in memory, while that answers."""
        repository = self._pool.models.repository
        for holder, held in list(self._pool.ledger.holdings.items()):
            names = {name for own in held.values() for name in own} & repository.records.keys()
            if not all(map(repository.is_intact, names)):
                await self._pool.loader.load(holder, held, LoadOptions(), report)

    async def _restart_each(self, report: Report) -> None:
        pool = self._pool
        await self._update_overwritten(report)
        self._upgrade()
        self._is_upgraded = True
        held = sorted({name for instance in pool for name in pool.ledger.models(instance.name)})
        async with pool.loader.staged(held, LoadOptions()) as staging:
            if refused := [
                staging.problems[name] for name in staging.problems.keys() & staging.candidates
            ]:
                raise ModelsFailed([*refused, "Nothing was restarted."])
            for instance in pool:
                async with pool.loader.locking([instance.name]):
                    models = sorted(pool.ledger.models(instance.name))
                    for model in models:
                        report(instance.name, model, "restarting")
                    if lines := await self._restart(instance, staging):
                        advice = f"See {pool.deployment.log_of(instance.name)}."
                        rest = "The instances after it were left as they are."
                        raise ChangeError(503, "\n".join([*lines, f"{advice} {rest}"]))
                    for model in models:
                        report(instance.name, model, "ready")

    def _is_router_outdated(self) -> bool:
        """Return whether it needs a restart. With no release to compare, as under pip, it may."""
        started = self._started_from
        has_newer = started is None or started.release != started.installed
        return has_newer or self._pool.file.needs_restart

    def begin(self) -> Change:
        """Restart the instances, and then the router if it is outdated."""
        is_outdated = self._is_router_outdated()
        holder = Holder("director", "whole" if is_outdated else "instances")
        change = self._pool.changes.begin("restart", holder, self._restart_each)

        def end(task: asyncio.Task[Json]) -> None:
            # As for an instance, systemd or `director run` starts the router again.
            if is_outdated and not task.cancelled() and task.result()["event"] == "done":
                os.kill(os.getpid(), signal.SIGTERM)

        change.task.add_done_callback(end)
        return change
