"""A model's files as transformers and sentence-transformers save them, and where it is to run."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from triton_backend.config import ConfigError

# They are read when the libraries are imported. A model has all of its files already.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
# PyTorch's threads would spin for 200 ms after each run, on the cores of the next model.
os.environ.setdefault("KMP_BLOCKTIME", "1")

Json = dict[str, Any]

GRAPH = "model.onnx"
# These number their positions from after the padding token's id.
OFFSET_POSITIONS = ("camembert", "mpnet", "roberta", "xlm-roberta")
# A model with one of these has no table of positions to run out of.
RELATIVE_POSITIONS = ("rope_parameters", "rope_theta", "rotary_emb_base")
NO_LIMIT = 2**20


class CannotOpen(ConfigError):
    """The model's own library cannot load it."""


class Overflow(Exception):
    """A half precision that we chose has too little range for this model."""


@dataclass(frozen=True)
class Placement:
    threads: int
    precision: str = "fp32"
    """`auto` is half precision for PyTorch on a GPU that gains from it, and otherwise full."""
    gpu: int | None = None
    give_up_gpu: Callable[[str, str], None] = print
    """Takes the reason and the fix. It raises if the config insists on a GPU."""
    warn: Callable[[str], None] = print
    max_tokens: int | None = None
    """The operator's limit on a text's length, in place of one that suits the memory."""
    max_tokens_is_parameter: bool = False
    """Whether that limit is from the model's config, and not from the server's variable."""
    memory_bytes: int | None = None
    """The host's. With None, a text may be as long as the model allows."""
    instances: int = 1


@dataclass(frozen=True)
class Folder:
    path: Path

    def read(self, name: str) -> Any:
        """An empty object if the file is absent."""
        file = self.path / name
        try:
            return json.loads(file.read_bytes()) if file.exists() else {}
        except ValueError as error:
            raise ConfigError(f"{file} is not JSON: {error}. Repair it.") from None

    @property
    def has_graph(self) -> bool:
        return (self.path / GRAPH).exists()

    @cached_property
    def config(self) -> Json:
        return dict(self.read("config.json"))

    @cached_property
    def tokenizer_config(self) -> Json:
        return dict(self.read("tokenizer_config.json"))

    @cached_property
    def sentence_config(self) -> Json:
        """That of the whole model: its prompts, and a cross-encoder's activation."""
        return dict(self.read("config_sentence_transformers.json"))

    @cached_property
    def encoder_config(self) -> Json:
        """sentence-transformers once named this file after the architecture."""
        files = sorted(self.path.glob("sentence_*_config.json"))
        return dict(self.read(files[0].name)) if files else {}

    @cached_property
    def module_list(self) -> list[Json]:
        """The entries of modules.json, which sentence-transformers runs in turn."""
        return list(self.read("modules.json"))

    @cached_property
    def modules(self) -> list[tuple[str, str]]:
        """The class and the directory of each module that follows the transformer."""
        return [(one["type"].rpartition(".")[2], one["path"]) for one in self.module_list[1:]]

    @property
    def default_pooling(self) -> str:
        """The pooling of an embedding model that has no modules.json."""
        return "lasttoken" if "ForCausalLM" in str(self.config.get("architectures")) else "mean"

    @property
    def max_tokens(self) -> int:
        """The length at which sentence-transformers cuts a text."""
        config, own = self.config, self.tokenizer_config
        chosen = self.encoder_config.get("max_seq_length")
        if chosen and not config.keys().isdisjoint(RELATIVE_POSITIONS):
            return int(chosen)
        positions = config.get("max_position_embeddings") or config.get("n_positions") or -1
        positions -= 2 * (config.get("model_type") in OFFSET_POSITIONS)
        stated = chosen or own.get("model_max_length") or own.get("max_len") or NO_LIMIT
        return int(min(limit for limit in (positions, stated, NO_LIMIT) if limit > 0))
