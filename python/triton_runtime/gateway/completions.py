"""Chat and completions, as OpenAI's API has them."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from triton_runtime.gateway import tools
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.failures import refuse
from triton_runtime.gateway.generation import Prompt, Run, structure_of
from triton_runtime.gateway.replies import ChatShape, TextShape, respond
from triton_runtime.gateway.requests import Chat, Completion, read


def _prompt(model: Served, tokenizer: Path | None, chat: Chat) -> Prompt:
    from triton_runtime.gateway import templates  # Many servers have no LLM, and Jinja is large.

    template = templates.load(model.name, tokenizer)
    images = [image for message in chat.messages for image in message.images]
    if images and not template.takes_images:
        raise refuse("messages", f"{model.name} takes no images.")
    messages, offered = tools.conversation(chat, template.with_tools is not None)
    text = template.render(messages, offered, chat.template_variables)
    return Prompt(text, images, bool(offered) and template.calls_in_special_tokens)


@dataclass(frozen=True)
class Completions:
    catalog: Catalog
    default_max_tokens: int

    async def _llm(self, name: str) -> Served:
        if not (model := await self.catalog.find(name)).is_llm:
            raise refuse("model", f"{name} does not generate text.")
        return model

    async def chat(self, request: Request) -> Response:
        body = await read(Chat, request)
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
        return await respond(run, ChatShape(body, tools.offered(body)))

    async def complete(self, request: Request) -> Response:
        body = await read(Completion, request)
        if body.best_of not in (None, body.n):
            raise refuse("best_of", "it can only equal n.")
        if body.echo and body.logprobs is not None:
            raise refuse("echo", "the prompt's own logprobs are not available.")
        run = Run(
            self.catalog.upstream,
            await self._llm(body.model),
            body,
            list(map(Prompt, [body.prompt] if isinstance(body.prompt, str) else body.prompt)),
            body.max_tokens or self.default_max_tokens,
            body.logprobs,
            structure_of(body),
        )
        return await respond(run, TextShape(run, body.echo))
