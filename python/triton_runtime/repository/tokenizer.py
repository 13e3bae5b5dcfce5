"""Where a model's tokenizer and chat template are."""

from collections.abc import Iterator
from pathlib import Path

from triton_runtime.repository.backend import HubModel
from triton_runtime.repository.backends import BACKENDS

TOKENIZER_FILES = (
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer.json",
)


def holds_tokenizer(directory: Path) -> bool:
    return any((directory / name).is_file() for name in TOKENIZER_FILES)


def tokenizers_of(model: Path, version: int) -> Iterator[Path | HubModel]:
    """Best first: the one that the version's artifact names, the version's, and the model's."""
    own = model / str(version)
    yield from filter(None, (backend.tokenizer(own) for backend in BACKENDS))
    for place in (own, model):
        if (place / "tokenizer").is_dir():
            yield place / "tokenizer"
        if holds_tokenizer(place):
            yield place
