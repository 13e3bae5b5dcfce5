"""Choosing the instance for a request."""

import asyncio
from contextlib import suppress

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import require_plain_name
from triton_runtime.director.router.changes import Change, Changes
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member
from triton_runtime.gateway import exchange
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.origins import require_own_site

LOOK_SECONDS = 1


class Traffic:
    def __init__(self, fleet: Fleet, changes: Changes) -> None:
        self.fleet, self.changes = fleet, changes
        self._demands: dict[str, Change] = {}
        self._turn = 0

    def having(self, model: str, version: str | None = None) -> list[Member]:
        return [member for member in self.fleet if member.serves(model, version)]

    def _least_busy(self, model: str, members: list[Member]) -> Member:
        """Equals take turns. A model with sequences stays where its state is."""
        if len(members) == 1 or members[0].ready[model][0].keeps_state:
            return members[0]
        self._turn = (self._turn + 1) % 2**31
        start = self._turn % len(members)
        return min(members[start:] + members[:start], key=lambda member: member.busy.total())

    def require_known(self, model: str) -> None:
        config = self.fleet.config
        with suppress(Error):
            require_plain_name(model, model)
            is_there = any((repository / model).is_dir() for repository in config.repositories)
            if is_there or any(model in one.loaded for one in self.fleet):
                return
        guess, fetching = did_you_mean(model, config.models()), self.fleet.stock.fetching
        guess = f" {fetching[0]} is still being fetched." if fetching else guess
        message = f"The repository has no model {model[:200]!r}.{guess}"
        raise ApiError(404, message, "model", "model_not_found")

    def _why_absent(self, model: str, version: str | None) -> ApiError:
        if version and self.having(model):
            cause = f"{model} has no loaded version {version}."
            return ApiError(404, f"{cause} See its version_policy.")
        for member in self.fleet:
            if model in self.fleet.occupants(member) and model not in member.leaving:
                state = member.state_of(model)
                return ApiError(503, f"{model} cannot answer now ({state}). Try again soon.")
        ways = [
            f"run triton-runtime director load {name}"
            for name, placement in self.fleet.config.profiles.items()
            if any(model in models for models in placement.values())
        ]
        how = ", or ".join([*ways[:1], f"POST to /v2/repository/models/{model}/load"])
        message = f"{model} is not loaded. To load it, {how}."
        return ApiError(404, message, "model", "model_not_found")

    async def _demand(self, model: str) -> None:
        """Requests that arrive together share one load."""
        if model not in self._demands:
            change = self._demands[model] = self.changes.load_on_demand(model)
            change.task.add_done_callback(lambda _: self._demands.pop(model))
        try:
            await self._demands[model].outcome()
        except ApiError as error:
            raise ApiError(503, str(error)) from None

    async def _await_resumption(self, model: str, version: str | None) -> None:
        while not self.having(model, version):
            if (member := next((one for one in self.fleet if model in one.paused), None)) is None:
                return
            await member.resumed.wait()

    async def choose(self, model: str, version: str | None = None, may_load: bool = True) -> Member:
        """Raises an ApiError that says how to get the model."""
        if not self.having(model, version):
            self.require_known(model)
            exchange.current().is_for(model)
            # It may have been loaded on an instance directly. A frozen one must not hold us up.
            await asyncio.wait([asyncio.ensure_future(self.fleet.refresh())], timeout=LOOK_SECONDS)
            await self._await_resumption(model, version)
            is_held = any(self.fleet.ledger.holders(one.name, model) for one in self.fleet)
            is_absent = not (is_held or self.having(model))
            if may_load and is_absent and self.fleet.config.load_on_demand:
                require_own_site(exchange.current().scope)
                await self._demand(model)
        if members := self.having(model, version):
            return self._least_busy(model, members)
        raise self._why_absent(model, version)
