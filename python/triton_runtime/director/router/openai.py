"""The gateway's catalog, over several instances."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from psutil import Process

from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway import exchange
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.serving import Setup
from triton_runtime.gateway.triton import Triton
from triton_runtime.gateway.upstream import Call, Inputs, Outputs


@dataclass(frozen=True)
class Instances:
    traffic: Traffic

    async def loaded(self) -> list[str]:
        return sorted({name for member in self.traffic.fleet for name in member.ready})

    async def _any(self, model: str) -> Triton:
        """Each instance that has the model knows it, so this takes no turn from the requests."""
        having = self.traffic.having(model) or [await self.traffic.choose(model, may_load=False)]
        return having[0].triton

    async def config(self, model: str) -> Any:
        return await (await self._any(model)).config(model)

    async def version(self, model: str) -> int:
        return await (await self._any(model)).version(model)

    def server(self, model: str) -> Process | None:
        return next((member.server for member in self.traffic.having(model)), None)

    async def infer(self, call: Call) -> Outputs:
        member = await self.traffic.choose(call.model)
        with member.working_on(call.model):
            return await member.triton.infer(call)

    async def stream(self, model: str, inputs: Inputs) -> AsyncIterator[Outputs]:
        member = await self.traffic.choose(model)
        exchange.current().cleanup.enter_context(member.working_on(model))
        async for outputs in member.triton.stream(model, inputs):
            yield outputs


@dataclass(frozen=True)
class DirectorCatalog(Catalog):
    upstream: Instances

    async def named(self, name: str) -> Served:
        """Its error says how to load the model, unless that happens on demand."""
        if not self.upstream.traffic.having(name):
            await self.upstream.traffic.choose(name)
        return await self.described(name)


def catalog_of(traffic: Traffic, setup: Setup) -> Catalog:
    def hub_names() -> dict[str, str]:
        return {**setup.hub_names(), **traffic.fleet.stock.hub_names}

    repositories, tokenizer = traffic.fleet.config.repositories, setup.gateway.tokenizer
    return DirectorCatalog(Instances(traffic), repositories, tokenizer, None, hub_names)
