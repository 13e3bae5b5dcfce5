"""The routes of OpenAI, Cohere and Hugging Face."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import EMBEDDING
from triton_runtime.base.text import Json
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.completions import Completions
from triton_runtime.gateway.embeddings import embed
from triton_runtime.gateway.failures import ApiError, is_plain
from triton_runtime.gateway.guard import Guard
from triton_runtime.gateway.inference import infer
from triton_runtime.gateway.reranking import rerank
from triton_runtime.gateway.transcriptions import transcribe
from triton_runtime.settings import Gateway

STARTED_AT = int(time.time())


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail.rstrip('.')}.")
    elif isinstance(error, Error):
        error = ApiError(503, str(error))
    elif not isinstance(error, ApiError):
        error = ApiError(500, "The gateway failed. Its log says where.")
    return error.response(is_plain(request.scope["path"]))


def _listed(catalog: Catalog, model: Served) -> Json:
    task = catalog.task_of(model)
    return {
        "id": model.name,
        "object": "model",
        "created": STARTED_AT,
        "owned_by": "triton",
        "kind": "llm" if model.is_llm else "embedding" if task == EMBEDDING else "other",
        "task": task,
    }


async def _models(catalog: Catalog, _: Request) -> Response:
    listed = [_listed(catalog, model) for model in await catalog.loaded()]
    return JSONResponse({"object": "list", "data": listed})


async def _model(catalog: Catalog, request: Request) -> Response:
    return JSONResponse(_listed(catalog, await catalog.find(request.path_params["model"])))


def application(catalog: Catalog, settings: Gateway, key: str | None) -> ASGIApp:
    completions = Completions(catalog, settings.default_max_tokens)
    posts: dict[str, Callable[..., Awaitable[Response]]] = {
        "/v1/embeddings": partial(embed, catalog),
        "/v1/rerank": partial(rerank, catalog),
        "/v2/rerank": partial(rerank, catalog),
        "/v1/chat/completions": completions.chat,
        "/v1/completions": completions.complete,
        "/v1/audio/transcriptions": partial(transcribe, catalog),
        "/v1/audio/translations": partial(transcribe, catalog),
        "/models/{model:path}/v1/chat/completions": completions.chat,
        "/models/{model:path}": partial(infer, catalog, settings.default_max_tokens),
    }
    routes = [
        *(Route(path, handler, methods=["POST"]) for path, handler in posts.items()),
        Route("/v1/models", partial(_models, catalog)),
        Route("/v1/models/{model:path}", partial(_model, catalog)),
    ]
    handlers = dict.fromkeys((ApiError, Error, HTTPException, Exception), _on_error)
    return Guard(Starlette(routes=routes, exception_handlers=handlers), settings, key)
