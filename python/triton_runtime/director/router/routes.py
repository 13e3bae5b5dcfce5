"""The gateway in front of the instances, with the director's own routes."""

from contextlib import suppress

import aiohttp
from starlette.types import ASGIApp, Scope, Send

from triton_runtime.base.errors import Error
from triton_runtime.director.router import metrics
from triton_runtime.director.router.control import ControlRoutes
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.front import OPERATORS, Front, ModelRoute, Rule
from triton_runtime.gateway.guard import Body
from triton_runtime.gateway.proxy import Unreachable, forward

CHANGE_ROUTE = "/v2/repository/models/([^/]+)/(load|unload)"


class Routes(Front):
    no_such_route = "The director has no such route. docs/director.md lists them."
    has_only_plain_errors = True

    def __init__(
        self,
        traffic: Traffic,
        session: aiohttp.ClientSession,
        api: ASGIApp,
        keys: tuple[str | None, str | None],
    ) -> None:
        self._traffic, self._fleet, self._session = traffic, traffic.fleet, session
        control = ControlRoutes(traffic, traffic.fleet)
        own = [
            Rule(OPERATORS, "POST", "/v2/repository/index", control.index),
            Rule(OPERATORS, "POST", CHANGE_ROUTE, control.change_model),
            Rule(OPERATORS, "GET", "/director/status", control.status),
            Rule(OPERATORS, "GET", "/director/events", control.events),
            Rule(OPERATORS, "GET", "/director/profiles/([^/]+)", control.profile),
            Rule(OPERATORS, "POST", "/director/profiles/([^/]+)/load", control.load_profile),
            Rule(OPERATORS, "POST", "/director/profiles/([^/]+)/unload", control.unload_profile),
        ]
        super().__init__(api, keys, self._fleet.config.max_body_mib << 20, own)

    async def faults(self) -> list[str]:
        return list(self._fleet.faults())

    async def version(self) -> str:
        for member in filter(Member.is_up, self._fleet):
            with suppress(Error):
                return await in_thread(member.client.version)
        raise ApiError(503, "No instance is up. Try again soon.")

    async def metrics(self) -> str:
        return await metrics.gather(self._fleet)

    async def pass_on(self, route: ModelRoute, scope: Scope, body: Body, send: Send) -> None:
        may_load = route.action not in ("ready", "stats")
        for others in reversed(range(len(self._fleet.members))):
            member = await self._traffic.choose(route.model, route.version, may_load)
            try:
                with member.working_on(route.model):
                    url = member.client.url(route.path)
                    await forward(self._session, member.name, url, scope, body, send)
                return
            except Unreachable:
                await member.refresh()
                if not others:
                    raise
