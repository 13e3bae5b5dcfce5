"""The page at `/`, and the two routes that it reads. Those are no API, and may change."""

import asyncio
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from triton_runtime.gateway import exchange
from triton_runtime.gateway.catalog import Catalog
from triton_runtime.gateway.dashboard.scene import Scene
from triton_runtime.gateway.front import Rule
from triton_runtime.gateway.keys import ANYONE, USERS
from triton_runtime.gateway.samples import sample_for

if TYPE_CHECKING:
    from triton_runtime.gateway.dashboard.state import SharedState

PAGE = Path(__file__).with_name("page")
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# With no trusted type allowed, the browser refuses to take any string for markup.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def _asset(content: bytes, media_type: str, _: Request) -> Response:
    return Response(content, headers=HEADERS, media_type=media_type)


def _asset_rule(file: Path) -> Rule:
    """It is read now, so that an upgrade in place cannot give this process another's page."""
    route = "/" if file.name == "index.html" else f"/dashboard/{file.name}"
    return Rule(ANYONE, "GET", route, partial(_asset, file.read_bytes(), TYPES[file.suffix]))


def dashboard_rules(scene: Scene, catalog: Catalog, watchers: str) -> list[Rule]:
    """`watchers` are the audience that may see the state."""

    @cache
    def shared() -> "SharedState":
        from triton_runtime.gateway.dashboard.state import SharedState  # It would slow each start.

        return SharedState(scene, catalog.repositories)

    async def state(request: Request) -> Response:
        content = await shared().encoded(exchange.current().recorder.paces)
        exchange.current().is_routine = True
        return await _asset(content, "application/json", request)

    async def sample(request: Request) -> Response:
        model = await catalog.without_loading(request.path_params["model"])
        found = await asyncio.to_thread(sample_for, catalog, model)
        return JSONResponse(found._asdict(), headers=HEADERS)

    return [
        *(_asset_rule(file) for file in PAGE.iterdir() if file.suffix in TYPES),
        Rule(watchers, "GET", "/dashboard/state", state),
        Rule(USERS, "GET", "/dashboard/samples/{model}", sample),
    ]
