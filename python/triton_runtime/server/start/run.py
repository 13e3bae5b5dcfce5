"""Carrying out a plan."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from triton_runtime.base.process import Command, find_program
from triton_runtime.host import kernel
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import Launch
from triton_runtime.models.store.in_use import take_lease
from triton_runtime.models.store.models import ModelStore
from triton_runtime.server.preflight import Checks
from triton_runtime.server.start.plan import Plan, Request

if TYPE_CHECKING:
    from triton_runtime.server.live.readiness import Readiness

log = logging.getLogger(__name__)


def log_summary(request: Request, plan: Plan) -> None:
    places = (f"{found.protocol} {found.address} port {found.port}" for found in plan.endpoints)
    facts = {
        "repository": request.selection.repository,
        "model": request.selection.model,
        "control mode": Invocation(request.extra).last(
            "--model-control-mode", request.server.control_mode
        ),
        "backends": request.backends,
        "listening": ", ".join(places),
        "GPU driver": next(iter(plan.driver.values())).parent if plan.driver else "none",
        "supervised": "yes" if request.is_supervised else "no",
    }
    log.info("\n".join(f"{name}: %s" for name in facts), *(fact or "-" for fact in facts.values()))


def _readiness(request: Request, plan: Plan) -> "Readiness":
    from triton_runtime import client
    from triton_runtime.client.http import ASKING_SECONDS
    from triton_runtime.server.live.readiness import Readiness

    if request.listening.allow_openai:
        endpoint = plan.endpoints[-1]
        url = client.gateway_url(request.listening, endpoint.host, endpoint.port)
        front = client.to_gateway(url, request.listening, ASKING_SECONDS, {})
        return Readiness(lambda: front.is_ready("/health/ready"), endpoint, request.starting)
    invocation = Invocation(list(map(str, plan.command.arguments)))
    endpoint = client.control_endpoint(invocation.endpoints)
    held = plan.deployment.ports if plan.deployment else ()
    is_ready = client.connect(endpoint, invocation).is_ready
    return Readiness(is_ready, held[-1] if held else endpoint, request.starting)


def start(
    request: Request,
    plan: Plan,
    store: ModelStore,
    ourselves: Sequence[str | Path],
) -> None:
    """Returns only if preflight says to run nothing, or the server is in the background."""
    settings, arguments = request.starting, list(plan.command.arguments)
    environment = plan.command.environment or {}
    is_watched = request.is_supervised or settings.wait
    # Before preflight, so that a server that we could not watch doesn't displace one that runs.
    readiness = _readiness(request, plan) if is_watched else None
    if request.is_supervised and plan.deployment:
        # A fresh process leaves the check's memory behind.
        arguments = [*ourselves, "supervise", f"--state={plan.deployment.state}", "--", *plan.given]

    if settings.preflight and settings.preflight_program:
        role = "TRITON_SERVE_PREFLIGHT_BIN"
        program = find_program(settings.preflight_program, environment, role)
        arguments = [program, "--", *arguments]
    elif settings.preflight:
        needs = plan.endpoints, plan.driver, plan.backends, plan.stub_needs
        checks = Checks(request.preflight, request.gpus, *needs, environment)
        if not checks.lets_command_run(checks.run()):
            return

    kernel.raise_descriptor_limit()
    launch = Launch.now(take_lease(store))
    command = Command(arguments, launch.mark(environment))
    if readiness and settings.wait:
        from triton_runtime.server.start.background import start_in_background

        start_in_background(command, launch, readiness)
    else:
        command.replace_this_process()
