"""The routes."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.gateway import templates, tools
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.embeddings import embed
from triton_runtime.gateway.failures import ApiError, refuse
from triton_runtime.gateway.generation import Run, structure_of
from triton_runtime.gateway.guard import CLEANUP
from triton_runtime.gateway.replies import ChatShape, TextShape, respond
from triton_runtime.gateway.requests import Chat, Completion, Embedding

STARTED_AT = int(time.time())


def _invalid(error: RequestValidationError) -> ApiError:
    """The deepest fault, which for a union is in the member that came closest."""
    fault = max(error.errors(), key=lambda one: len(one["loc"]))
    if fault["type"] == "json_invalid" or len(fault["loc"]) < 2:
        return ApiError(400, "The body is not a JSON object.")
    parts = (str(part) for part in fault["loc"][1:])
    param = ".".join(part for part in parts if not ("[" in part or part.endswith("str")))
    is_unknown = fault["type"] == "extra_forbidden"
    return refuse(param, "this server does not support it." if is_unknown else f"{fault['msg']}.")


async def _on_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return _invalid(error).response()
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, f"{error.detail}.").response()
    if isinstance(error, Error):
        return ApiError(503, str(error)).response()
    unexpected = ApiError(500, "The gateway failed. Its log says where.")
    return (error if isinstance(error, ApiError) else unexpected).response()


def _listed(model: Served) -> Json:
    kind = "llm" if model.is_llm else "embedding" if model.embedding_tensors else "other"
    return {
        "id": model.name,
        "object": "model",
        "created": STARTED_AT,
        "owned_by": "triton",
        "kind": kind,
    }


def _prompt(model: Served, tokenizer: Path | None, chat: Chat) -> str:
    template = templates.load(model.name, tokenizer)
    return template.render(*tools.conversation(chat, template.with_tools is not None))


@dataclass(frozen=True)
class OpenAiRoutes:
    catalog: Catalog
    default_max_tokens: int

    async def _llm(self, name: str) -> Served:
        if not (model := await self.catalog.find(name)).is_llm:
            raise refuse("model", f"{name} does not generate text.")
        return model

    async def chat(self, body: Chat, request: Request) -> Response:
        model, structure = await self._llm(body.model), structure_of(body)
        if body.top_logprobs is not None and not body.logprobs:
            raise refuse("top_logprobs", "it needs logprobs to be true.")
        if (forced := tools.forcing_schema(body)) and structure:
            raise refuse("response_format", "it cannot be used with a forced tool call.")
        tokenizer = await self.catalog.tokenizer_directory(model)
        run = Run(
            self.catalog.upstream,
            model,
            body,
            [await asyncio.to_thread(_prompt, model, tokenizer, body)],
            body.max_completion_tokens or body.max_tokens or self.default_max_tokens,
            (body.top_logprobs or 0) if body.logprobs else None,
            {"json": forced} if forced else structure,
        )
        return await respond(run, ChatShape(body, tools.offered(body)), request.scope[CLEANUP])

    async def complete(self, body: Completion, request: Request) -> Response:
        if body.best_of not in (None, body.n):
            raise refuse("best_of", "it can only equal n.")
        if body.echo and body.logprobs is not None:
            raise refuse("echo", "the prompt's own logprobs are not available.")
        run = Run(
            self.catalog.upstream,
            await self._llm(body.model),
            body,
            [body.prompt] if isinstance(body.prompt, str) else body.prompt,
            body.max_tokens or self.default_max_tokens,
            body.logprobs,
            structure_of(body),
        )
        return await respond(run, TextShape(run, body.echo), request.scope[CLEANUP])

    async def embed(self, body: Embedding, request: Request) -> Response:
        return JSONResponse(await embed(self.catalog, body, request.scope[CLEANUP]))

    async def models(self) -> Json:
        return {"object": "list", "data": list(map(_listed, await self.catalog.usable()))}

    async def model(self, name: str) -> Json:
        return _listed(await self.catalog.find(name))

    def application(self) -> FastAPI:
        # Its documentation pages would load scripts from the internet.
        app = FastAPI(openapi_url=None)
        for kind in (ApiError, Error, RequestValidationError, HTTPException, Exception):
            app.add_exception_handler(kind, _on_error)
        app.post("/v1/chat/completions")(self.chat)
        app.post("/v1/completions")(self.complete)
        app.post("/v1/embeddings")(self.embed)
        app.get("/v1/models")(self.models)
        app.get("/v1/models/{name}")(self.model)
        return app
