"""Running the gateway in front of the Triton with a given command line."""

import gc
import resource

import uvicorn
from starlette.types import ASGIApp

from triton_runtime.gateway.catalog import Catalog, HubNames
from triton_runtime.gateway.routes import application
from triton_runtime.gateway.single import SingleFront
from triton_runtime.gateway.upstream import Triton
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import Endpoint, endpoint_of
from triton_runtime.settings import Gateway, Listening

# Triton never closes an idle connection, and its clients don't expect it.
KEEP_ALIVE_SECONDS = 3600


def http_server(front: ASGIApp, endpoint: Endpoint, drain_seconds: int) -> uvicorn.Server:
    """It serves until SIGTERM, after which it lets requests finish."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Each stream is a socket.
    config = uvicorn.Config(
        front,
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


async def serve(
    invocation: Invocation,
    listening: Listening,
    settings: Gateway,
    model: str | None,
    names: HubNames,
) -> None:
    (grpc,) = (endpoint for endpoint in invocation.endpoints if endpoint.protocol == "grpc")
    upstream = Triton(grpc, dict(invocation.restrictions("grpc").values()))
    key = listening.openai_key
    catalog = Catalog(upstream, invocation.repositories, settings.tokenizer, model, names)
    front = SingleFront(application(catalog, settings, key), invocation, key)
    gc.freeze()  # Or every full collection would walk all the modules, between requests.
    await http_server(front, endpoint_of(listening, "openai"), invocation.exit_seconds).serve()
