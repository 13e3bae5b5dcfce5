"""Models in Hugging Face's layout with seeded weights, for a host that can download none."""

import json
import string
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

# The layers, width and heads of well-known embedding models.
SHAPES = {
    "tiny": (2, 64, 2),
    "MiniLM-L6": (6, 384, 12),
    "base": (12, 768, 12),
    "large": (24, 1024, 16),
}
MAX_TOKENS = 256


def bert(
    directory: Path, shape: str, words: Iterable[str] = (), kind: Any = None, **more: Any
) -> Any:
    """Saves and returns it. Its tokenizer has these words, and spells any other."""
    letters = [*string.ascii_lowercase, *string.digits, *string.punctuation]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    tokens += sorted({word.strip(".,").lower() for word in words} - {*tokens})
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary, model_max_length=MAX_TOKENS).save_pretrained(directory)
    layers, width, heads = SHAPES[shape]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        **more,
    )
    torch.manual_seed(0)
    model = (kind or transformers.BertModel)(config).eval()
    model.save_pretrained(directory)
    return model


def with_mean_pooling(directory: Path) -> None:
    """As sentence-transformers saves a model that normalises the mean of its tokens."""
    kinds = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    listed = [
        {"name": kind, "type": f"sentence_transformers.models.{kind}", "path": path}
        for kind, path in kinds.items()
    ]
    width = json.loads((directory / "config.json").read_text())["hidden_size"]
    (directory / "modules.json").write_text(json.dumps(listed))
    (directory / "1_Pooling").mkdir()
    pooling = {"embedding_dimension": width, "pooling_mode": "mean"}
    (directory / "1_Pooling/config.json").write_text(json.dumps(pooling))
