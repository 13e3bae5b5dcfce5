"""What each loaded model can do, and where its tokenizer's files are."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton_runtime.client.models import LLM_INPUTS
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.upstream import Upstream
from triton_runtime.host.stubs import held_directory
from triton_runtime.repository.backend import HubModel
from triton_runtime.repository.schema import type_name
from triton_runtime.repository.tokenizer import TOKENIZER_FILES, holds_tokenizer, tokenizers_of

VECTORS = ("TYPE_FP16", "TYPE_FP32", "TYPE_FP64")


@dataclass(frozen=True)
class Served:
    name: str
    config: Any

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

    async def usable(self) -> list[Served]:
        models = []
        for name in await self.upstream.loaded():
            with suppress(ApiError):  # It has been unloaded since.
                models.append(Served(name, await self.upstream.config(name)))
        return [model for model in models if model.is_llm or model.embedding_tensors]

    async def find(self, name: str) -> Served:
        with suppress(ApiError):
            return Served(name, await self.upstream.config(name.encode(errors="replace").decode()))
        known = ", ".join(model.name for model in await self.usable()) or "none"
        message = f"The model {name[:200]!r} is not loaded. These are: {known}."
        raise ApiError(404, message, "model", "model_not_found")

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
