"""The arguments with which a language model fits the cards that there are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.base.files import size_text
from triton_runtime.base.text import Json
from triton_runtime.repository.target import Card

# On each card beside the weights: CUDA, activations, and the least cache that is of use.
OVERHEAD = 2 * 2**30
# Of what is free. The rest is for Triton, and for models that vLLM does not know of.
USABLE = 0.9
# With this, vLLM takes the model's own length, or else the most that its cache can hold.
LONGEST_THAT_FITS = -1


class Llm(NamedTuple):
    title: str
    weights: int
    """Bytes as it will be loaded."""
    heads: int
    """Of attention. The number of cards must divide it."""

    @classmethod
    def of(cls, title: str, stored: int, config: Json) -> "Llm":
        text = config["text_config"] if isinstance(config.get("text_config"), dict) else config
        heads = text.get("num_attention_heads") or text.get("n_head")
        # vLLM halves those that were saved in full precision.
        is_halved = (config.get("dtype") or config.get("torch_dtype")) == "float32"
        return cls(title, stored // (1 + is_halved), heads if isinstance(heads, int) else 1)


def fit(model: Llm, cards: Sequence[Card], together: Sequence[Llm] = ()) -> Json:
    """On as few cards as will hold it. Models that load `together` share those by their size."""
    share = (model.weights + OVERHEAD) / sum(one.weights + OVERHEAD for one in together or [model])
    for count in (count for count in range(1, len(cards) + 1) if model.heads % count == 0):
        used = cards[:count]
        part = math.floor(100 * USABLE * share * min(one.free / one.total for one in used)) / 100
        if model.weights / count + OVERHEAD <= part * min(one.total for one in used):
            sizes = {"tensor_parallel_size": count, "max_model_len": LONGEST_THAT_FITS}
            return sizes | {"gpu_memory_utilization": part}
    free = " and ".join(size_text(card.free) for card in cards)
    others = " beside the other language models" * (len(together) > 1)
    raise Error(
        f"{model.title} has {size_text(model.weights)} of weights, which cannot fit{others}: the "
        f"GPUs have {free} free. Use a smaller or quantized model, or free some memory."
    )
