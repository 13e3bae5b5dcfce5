"""The routes of OpenAI, Cohere and Hugging Face."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from triton_runtime.base.tasks import EMBEDDING
from triton_runtime.base.text import Json
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.completions import Completions
from triton_runtime.gateway.embeddings import embed
from triton_runtime.gateway.front import Rule
from triton_runtime.gateway.inference import infer
from triton_runtime.gateway.keys import USERS
from triton_runtime.gateway.reranking import rerank
from triton_runtime.gateway.transcriptions import transcribe
from triton_runtime.settings import Gateway

STARTED_AT = int(time.time())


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
    listed = [_listed(catalog, model) for model in await catalog.available()]
    return JSONResponse({"object": "list", "data": listed})


async def _model(catalog: Catalog, request: Request) -> Response:
    return JSONResponse(_listed(catalog, await catalog.find(request.path_params["model"])))


def api_rules(catalog: Catalog, settings: Gateway) -> list[Rule]:
    completions = Completions(catalog, settings.default_max_tokens)
    texts: dict[str, Callable[[Request], Awaitable[Response]]] = {
        "/v1/embeddings": partial(embed, catalog),
        "/v1/rerank": partial(rerank, catalog),
        "/v2/rerank": partial(rerank, catalog),
        "/v1/chat/completions": completions.chat,
        "/v1/completions": completions.complete,
        "/models/{model:path}/v1/chat/completions": completions.chat,
    }
    uploads = {
        "/v1/audio/transcriptions": partial(transcribe, catalog),
        "/v1/audio/translations": partial(transcribe, catalog),
        "/models/{model:path}": partial(infer, catalog, settings.default_max_tokens),
    }
    return [
        *(Rule(USERS, "POST", *route, settings.max_body_bytes) for route in texts.items()),
        *(Rule(USERS, "POST", *route, settings.max_upload_bytes) for route in uploads.items()),
        Rule(USERS, "GET", "/v1/models", partial(_models, catalog)),
        Rule(USERS, "GET", "/v1/models/{model:path}", partial(_model, catalog)),
    ]
