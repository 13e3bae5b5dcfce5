"""Running the gateway in front of the Triton with a given command line."""

import resource

import uvicorn
import uvloop
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.gateway.catalog import Catalog
from triton_runtime.gateway.guard import Guard
from triton_runtime.gateway.routes import OpenAiRoutes
from triton_runtime.gateway.upstream import Triton
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import find_server
from triton_runtime.host.ports import Endpoint, endpoint_of
from triton_runtime.serving.live import health
from triton_runtime.settings import Gateway, Listening

# Triton never closes an idle connection, and its clients don't expect it.
KEEP_ALIVE_SECONDS = 3600


def _require_health(endpoint: Endpoint, invocation: Invocation) -> None:
    control = client.connect(endpoint, invocation)
    loaded = [model for model in health.survey(control, find_server(endpoint)) if model.is_loaded]
    if faults := [f"{m.name}: {m.problem}" for m in loaded if m.state != health.READY]:
        raise Error(f"{'; '.join(faults)}.")
    if not loaded and invocation.loads_all:
        raise Error("No model is loaded.")


def _read_metrics(endpoint: Endpoint | None) -> str:
    if endpoint is None:
        raise Error("Triton's metrics are off. Set TRITON_ALLOW_METRICS=true.")
    return Client(endpoint.host, endpoint.port, ASKING_SECONDS).text("/metrics")


def http_server(application: ASGIApp, endpoint: Endpoint, drain_seconds: int) -> uvicorn.Server:
    """It serves until SIGTERM, after which it lets requests finish."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Each stream is a socket.
    config = uvicorn.Config(
        application,
        host=str(endpoint.address),
        port=endpoint.port,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    return uvicorn.Server(config)


async def _serve(
    invocation: Invocation, listening: Listening, settings: Gateway, model: str | None
) -> None:
    endpoints = {endpoint.protocol: endpoint for endpoint in invocation.endpoints}
    own, grpc = endpoint_of(listening, "openai"), endpoints["grpc"]
    upstream = Triton(grpc, dict(invocation.restrictions("grpc").values()))
    catalog = Catalog(upstream, invocation.repositories, settings.tokenizer, model)
    routes = OpenAiRoutes(catalog, settings.default_max_tokens).application()

    @routes.get("/metrics")
    def metrics() -> Response:
        return PlainTextResponse(_read_metrics(endpoints.get("metrics")))

    @routes.get("/health/ready")
    def ready() -> Response:
        _require_health(client.control_endpoint(invocation.endpoints), invocation)
        return Response()

    application = Guard(routes, settings, listening.openai_key)
    await http_server(application, own, invocation.exit_seconds).serve()


def run(invocation: Invocation, listening: Listening, settings: Gateway, model: str | None) -> None:
    uvloop.run(_serve(invocation, listening, settings, model))
