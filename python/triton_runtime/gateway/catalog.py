"""What each loaded model can do, and where its tokenizer's files are."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triton_runtime.base.tasks import CLASSIFICATION, EMBEDDING, GENERATION
from triton_runtime.client.models import LLM_INPUTS
from triton_runtime.gateway import exchange
from triton_runtime.gateway.failures import ApiError, Recovering, refuse
from triton_runtime.gateway.upstream import Upstream
from triton_runtime.host.stubs import held_directory
from triton_runtime.repository.backend import HubModel
from triton_runtime.repository.backends import transformers, vllm
from triton_runtime.repository.schema import type_name
from triton_runtime.repository.tokenizer import TOKENIZER_FILES, holds_tokenizer, tokenizers_of

VECTORS = ("TYPE_FP16", "TYPE_FP32", "TYPE_FP64")
# What people call a classifier's output, which has the shape of an embedding.
SCORES = re.compile(r"logit|score|prob|label|class|predict|sentiment|confidence", re.I)
# Asking Triton for a config costs as much as sending it a request.
REMEMBERED_SECONDS = 1
ROLES = ("query", "document", "passage")

HubNames = Callable[[], Mapping[str, str]]
"""The name of the model that each Hub id was added as. It may block."""


@dataclass(frozen=True)
class Served:
    name: str
    config: Any

    def parameter(self, name: str) -> str | None:
        parameters = self.config.parameters
        return str(parameters[name].string_value) if name in parameters else None

    @property
    def hub_task(self) -> str | None:
        """For a model of the transformers backend."""
        return self.parameter("task") if self.config.backend == transformers.NAME else None

    @property
    def task(self) -> str | None:
        """What its config says, or else what its tensors suggest."""
        if stated := self.parameter("task"):
            return stated
        if self.embedding_tensors is None:
            return GENERATION if self.is_llm else None
        _, output = self.embedding_tensors
        is_ranked = output.label_filename or SCORES.search(output.name) or output.dims[-1] == 1
        return CLASSIFICATION if is_ranked else EMBEDDING

    def require(self, task: str) -> None:
        if self.hub_task != task:
            own = "has tensors of its own" if self.task in (None, task) else f"is for {self.task}"
            raise refuse("model", f"this route is for {task}, and {self.name} {own}.")

    @property
    def is_llm(self) -> bool:
        return LLM_INPUTS.issubset({tensor.name for tensor in self.config.input})

    @property
    def embedding_tensors(self) -> tuple[Any, Any] | None:
        """The input and output of a model that takes text and gives a vector."""
        inputs = [tensor for tensor in self.config.input if not tensor.optional]
        batch = 0 if self.config.max_batch_size else 1
        flat = (tensor for tensor in self.config.output if 1 <= len(tensor.dims) <= 1 + batch)
        vectors = [tensor for tensor in flat if type_name(tensor) in VECTORS]
        takes_text = len(inputs) == 1 and type_name(inputs[0]) == "TYPE_STRING"
        return (inputs[0], vectors[0]) if takes_text and vectors and not self.is_llm else None


def _from_hub(model: HubModel, may_download: bool = False) -> Path | None:
    """The engine has put its own model in the Hub's cache."""
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    for is_local in (True, False) if may_download else (True,):
        with suppress(OSError, ValueError):
            options = {"allow_patterns": list(TOKENIZER_FILES), "local_files_only": is_local}
            return Path(snapshot_download(model.name, revision=model.revision, **options))  # type: ignore
    return None


@dataclass(frozen=True)
class Catalog:
    upstream: Upstream
    repositories: Sequence[Path]
    tokenizer: str | None
    """TRITON_OPENAI_TOKENIZER, for `chosen` or else for every LLM."""
    chosen: str | None
    hub_names: HubNames
    _recent: dict[str, tuple[float, Served]] = field(default_factory=dict)
    _recent_roles: dict[str, float] = field(default_factory=dict)
    """Until when each MODEL:ROLE is known not to be the name of a model of its own."""

    async def described(self, name: str) -> Served:
        until, model = self._recent.get(name, (0, None))
        if model is None or time.monotonic() > until:
            model = Served(name, await self.upstream.config(name.encode(errors="replace").decode()))
            if model.hub_task:
                self._recent[name] = time.monotonic() + REMEMBERED_SECONDS, model
        return model

    async def loaded(self) -> list[Served]:
        models = []
        for name in await self.upstream.loaded():
            with suppress(ApiError):  # It has been unloaded since.
                models.append(await self.described(name))
        return models

    async def available(self) -> list[Served]:
        """Return the models that would answer a request, with those that it would load first."""
        models = {model.name: model for model in await self.loaded()}
        for name, config in (await self.upstream.dormant()).items():
            models.setdefault(name, Served(name, config))
        return [models[name] for name in sorted(models)]

    async def without_loading(self, name: str) -> Served:
        """Describe a model that is loaded, or that a request would load."""
        config = (await self.upstream.dormant()).get(name)
        return await self.described(name) if config is None else Served(name, config)

    async def named(self, name: str) -> Served:
        await self.upstream.prepare(name)
        try:
            return await self.described(name)
        except Recovering:
            exchange.current().is_for(name)
            raise
        except ApiError:
            known = ", ".join(await self.upstream.loaded()) or "none"
        message = f"The model {name[:200]!r} is not loaded. These are: {known}."
        raise ApiError(404, message, "model", "model_not_found")

    async def _name_for(self, hub_id: str) -> str:
        now = time.monotonic()
        recent = (model for until, model in self._recent.values() if until > now)
        if found := next((one for one in recent if one.parameter("model_id") == hub_id), None):
            return found.name
        loaded = (one.name for one in await self.loaded() if one.parameter("model_id") == hub_id)
        return next(loaded, None) or (await asyncio.to_thread(self.hub_names)).get(hub_id, hub_id)

    async def find(self, name: str) -> Served:
        """By its name or its Hub id. Only an id can have a slash."""
        own = await self._name_for(name.removeprefix("hf://")) if "/" in name else name
        model = await self.named(own)
        exchange.current().is_for(own)
        return model

    async def _exists(self, name: str) -> bool:
        try:
            await self.described(name)
        except ApiError as error:
            return isinstance(error, Recovering)
        return True

    async def find_with_role(self, name: str) -> tuple[Served, str | None]:
        """Find MODEL, or MODEL:query and the like, since OpenAI's clients can vary only the name.

        A model that has the whole name as its own comes first.
        """
        base, colon, role = name.rpartition(":")
        if not (colon and role in ROLES):
            return await self.find(name), None
        is_known = time.monotonic() < self._recent_roles.get(name, 0)
        if not is_known and await self._exists(name):
            return await self.find(name), None
        model = await self.find(base)
        if not is_known:
            self._recent_roles[name] = time.monotonic() + REMEMBERED_SECONDS
        return model, role

    def task_of(self, model: Served) -> str | None:
        """Only its files tell a vLLM model that embeds from one that generates."""
        homes = (repository / model.name for repository in self.repositories)
        is_pooling = model.is_llm and any(map(vllm.pools, homes))
        return EMBEDDING if is_pooling else model.task

    def _tokenizer_of(self, name: str, version: int, is_llm: bool) -> Path | None:
        server = self.upstream.server(name) if is_llm else None
        held = held_directory(server, name, str(version)) if server else None
        published = (repository / name for repository in self.repositories)
        root = held or next(filter(Path.is_dir, published), None)
        for found in tokenizers_of(root, version) if root else ():
            directory = _from_hub(found) if isinstance(found, HubModel) else found
            if directory and holds_tokenizer(directory):
                return directory.resolve()
        return None

    async def tokenizer_directory(self, model: Served) -> Path | None:
        """That of the version which is answering, or else of one of its steps."""
        if model.is_llm and self.tokenizer and self.chosen in (None, model.name):
            if (own := Path(self.tokenizer)).is_dir():
                return own
            return await asyncio.to_thread(_from_hub, HubModel(self.tokenizer), may_download=True)
        steps = model.config.ensemble_scheduling.step
        for name, asked in [(model.name, -1), *((s.model_name, s.model_version) for s in steps)]:
            version = await self.upstream.version(name) if asked == -1 else asked
            if found := await asyncio.to_thread(self._tokenizer_of, name, version, model.is_llm):
                return found
        return None
