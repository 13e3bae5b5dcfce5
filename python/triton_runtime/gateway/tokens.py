"""Counting and decoding tokens for an embedding model that is not on the transformers backend."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from triton_runtime.base.files import stamp
from triton_runtime.base.text import read_object
from triton_runtime.gateway.failures import refuse

# OpenAI's tokenizers give these ids to single characters, so one of them alone proves nothing.
BYTE_TOKENS = 256
LANGCHAIN_FIX = "LangChain's OpenAIEmbeddings sends text with check_embedding_ctx_length=False."


@lru_cache(maxsize=16)
def _tokenizer(file: Path, _stamp: str) -> Any:
    from tokenizers import Tokenizer

    # Through JSON, because the ways to turn these off differ before and after tokenizers 1.0.
    whole = read_object(file) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(whole))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _tokenizer_in(directory: Path | None) -> Any:
    file = directory and directory / "tokenizer.json"
    return _tokenizer(file, stamp(file.stat())) if file and file.is_file() else None


def count_tokens(directory: Path | None, texts: Sequence[str]) -> list[int]:
    """Return the length of each whole text, or nothing for a model with no tokenizer.json."""
    if (tokenizer := _tokenizer_in(directory)) is None:
        return []
    valid = [text.encode(errors="replace").decode() for text in texts]
    return [len(encoding.ids) for encoding in tokenizer.encode_batch(valid)]


def require_framed(directory: Path | None, arrays: Sequence[Any]) -> None:
    """Refuse token arrays unless the special tokens at their ends show them to be the model's.

    The transformers backend has the same rule in `Vocabulary.frames`, with its own tokenizer.
    """
    opening: list[int] = []
    closing: list[int] = []
    if tokenizer := _tokenizer_in(directory):
        bare, whole = (
            list(tokenizer.encode("a", add_special_tokens=on).ids) for on in (False, True)
        )
        start = whole.index(bare[0])
        opening, closing = whole[:start], whole[start + len(bare) :]
    marks = opening + closing
    is_telling = len(marks) > 1 or (marks and marks[0] >= BYTE_TOKENS)
    ends = (ids[: len(opening)] + ids[len(ids) - len(closing) :] for ids in arrays)
    if not (is_telling and all(found == marks for found in ends)):
        cause = "a token array without this model's special tokens may be another tokenizer's."
        fix = "Send text, or set own_tokens to true if the ids are this model's."
        raise refuse("input", f"{cause} {fix} {LANGCHAIN_FIX}")


def decoded(directory: Path | None, arrays: Sequence[Any]) -> list[str]:
    """Turn token arrays into texts, for a model that takes only text."""
    if (tokenizer := _tokenizer_in(directory)) is None:
        raise refuse("input", "this model has no tokenizer.json, so it takes only text.")
    size = tokenizer.get_vocab_size()
    if not all(type(one) is int and 0 <= one < size for ids in arrays for one in ids):
        raise refuse("input", f"a token array must hold numbers from 0 to {size - 1}.")
    return list(map(tokenizer.decode, arrays))
