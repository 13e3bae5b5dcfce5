"""The gateway in front of the instances, with the director's own routes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from starlette.types import Scope, Send

from triton_runtime.base.errors import Error
from triton_runtime.director.router import metrics
from triton_runtime.director.router.control import ControlRoutes
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.director.router.openai import catalog_of
from triton_runtime.director.router.scene import DirectorScene
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.dashboard import dashboard_rules
from triton_runtime.gateway.failures import ApiError, Unreachable
from triton_runtime.gateway.front import Front, Rule
from triton_runtime.gateway.keys import OPERATORS
from triton_runtime.gateway.metrics import Sight
from triton_runtime.gateway.routes import api_rules
from triton_runtime.gateway.serving import Service, Setup
from triton_runtime.gateway.upstream import ModelRoute

MODEL, PROFILE = "/v2/repository/models/{name}", "/director/profiles/{name}"


class Routes(Front):
    no_such_route = "The director has no such route. triton-runtime manual director finds the list."
    has_only_plain_errors = True

    def __init__(self, service: Service, setup: Setup, traffic: Traffic) -> None:
        self._traffic, self._fleet, self._hashes = traffic, traffic.fleet, setup.hashes
        control = ControlRoutes(traffic, traffic.fleet)
        rules = [
            *api_rules(catalog := catalog_of(traffic, setup), setup.gateway),
            *dashboard_rules(DirectorScene(traffic), catalog, setup.hashes, OPERATORS),
            Rule(OPERATORS, "POST", "/v2/repository/index", control.index),
            Rule(OPERATORS, "POST", f"{MODEL}/load", partial(control.change_model, "load")),
            Rule(OPERATORS, "POST", f"{MODEL}/unload", partial(control.change_model, "unload")),
            Rule(OPERATORS, "GET", "/director/status", control.status),
            Rule(OPERATORS, "GET", "/director/events", control.events),
            Rule(OPERATORS, "POST", "/director/restart", control.restart),
            Rule(OPERATORS, "GET", PROFILE, control.profile),
            Rule(OPERATORS, "POST", f"{PROFILE}/load", control.load_profile),
            Rule(OPERATORS, "POST", f"{PROFILE}/unload", control.unload_profile),
        ]
        most = self._fleet.config.max_body_mib << 20
        super().__init__(service, most, rules)

    async def faults(self) -> list[str]:
        return list(self._fleet.faults())

    async def version(self) -> str:
        for member in filter(Member.is_up, self._fleet):
            with suppress(Error):
                return await in_thread(member.client.version)
        raise ApiError(503, "No instance is up. Try again soon.")

    async def metrics(self) -> tuple[Sequence[Sight], str]:
        return await metrics.sights(self._fleet, self._hashes), await metrics.gather(self._fleet)

    async def pass_on(self, route: ModelRoute, scope: Scope, body: Body, send: Send) -> None:
        may_load = route.action not in ("ready", "stats")
        for others in reversed(range(len(self._fleet.members))):
            member = await self._traffic.choose(route.model, route.version, may_load)
            try:
                with member.working_on(route.model):
                    await member.triton.pass_on(route, scope, body, send)
                return
            except Unreachable:
                await member.refresh()
                if not others:
                    raise
