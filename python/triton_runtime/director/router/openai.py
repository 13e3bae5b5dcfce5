"""The OpenAI gateway, over several instances."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from psutil import Process
from starlette.types import ASGIApp

from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.catalog import Catalog, HubNames, Served
from triton_runtime.gateway.routes import application
from triton_runtime.gateway.upstream import Call, Inputs, Outputs, Triton
from triton_runtime.settings import Gateway


@dataclass(frozen=True)
class Instances:
    traffic: Traffic

    async def loaded(self) -> list[str]:
        return sorted({name for member in self.traffic.fleet for name in member.ready})

    async def _any(self, model: str) -> Triton:
        """Each instance that has the model knows it, so this takes no turn from the requests."""
        having = self.traffic.having(model) or [await self.traffic.choose(model, may_load=False)]
        return having[0].grpc

    async def config(self, model: str) -> Any:
        return await (await self._any(model)).config(model)

    async def version(self, model: str) -> int:
        return await (await self._any(model)).version(model)

    def server(self, model: str) -> Process | None:
        return next((member.server for member in self.traffic.having(model)), None)

    async def infer(self, call: Call) -> Outputs:
        member = await self.traffic.choose(call.model)
        with member.working_on(call.model):
            return await member.grpc.infer(call)

    async def stream(
        self, model: str, inputs: Inputs, cleanup: ExitStack
    ) -> AsyncIterator[Outputs]:
        member = await self.traffic.choose(model)
        cleanup.enter_context(member.working_on(model))
        async for outputs in member.grpc.stream(model, inputs, cleanup):
            yield outputs


@dataclass(frozen=True)
class DirectorCatalog(Catalog):
    upstream: Instances

    async def named(self, name: str) -> Served:
        """Its error says how to load the model, unless that happens on demand."""
        if not self.upstream.traffic.having(name):
            await self.upstream.traffic.choose(name)
        return await self.described(name)


def openai_application(
    traffic: Traffic, settings: Gateway, key: str | None, hub_names: HubNames
) -> ASGIApp:
    repositories = [traffic.fleet.config.repository]
    catalog = DirectorCatalog(Instances(traffic), repositories, settings.tokenizer, None, hub_names)
    return application(catalog, settings, key)
