"""The tasks that we run ourselves, for speed: embedding, reranking and classifying text."""

from collections.abc import Sequence

import numpy as np
from hub_encoders import Array, Encoder
from hub_folder import Folder, Json, Placement
from hub_modules import ACTIVATIONS, Modules, Step, activation, normalized, sigmoid, softmax
from hub_tasks import Ask, json_column
from hub_tokens import Tokens

from triton_backend.batches import BadRequest, Tensors

FUNCTIONS = {"none": ACTIVATIONS["Identity"], "sigmoid": sigmoid, "softmax": softmax}


class EncoderTask:
    always_pools = False

    def __init__(self, folder: Folder, placement: Placement) -> None:
        self._folder = folder
        self._modules = Modules(folder) if self.always_pools or folder.modules else None
        self._encoder = Encoder.open(folder, placement, gives_logits=self._modules is None)
        self._tokenizer = self._encoder.tokenizer

    def _prompt(self, ask: Ask) -> str:
        config = self._folder.sentence_config
        # sentence-transformers gives every model these two, empty if it has none.
        prompts = {"query": "", "document": ""} | (config.get("prompts") or {})
        name = ask.option("prompt_name", str, config.get("default_prompt_name"))
        if name is not None and name not in prompts:
            raise BadRequest(f"there is no prompt {name[:100]!r}. Use {' or '.join(prompts)}.")
        return str(ask.option("prompt", str, prompts.get(name) or ""))

    def _texts(self, ask: Ask, first: str, *others: str) -> list[Tokens]:
        prompt = self._prompt(ask)
        columns = [prompt + text for text in ask.texts(first)], *map(ask.texts, others)
        is_left_out = prompt and self._modules and not self._modules.pools_prompt
        unpooled = self._tokenizer.prefix_length(prompt) if is_left_out else 0
        texts = self._tokenizer.encode(*columns, unpooled=unpooled)
        if empty := [index for index, text in enumerate(texts) if not text.ids]:
            raise BadRequest(f"{first} {empty[0]} has no tokens.")
        return texts

    def run(self, items: Sequence[Tokens]) -> Sequence[Array]:
        if self._modules is None:
            return list(self._encoder.run(items, lambda _arrays, logits, _counted: logits))
        return list(self._modules.finish(self._encoder.run(items, self._modules.pool)))


def _counts(items: Sequence[Tokens]) -> Tensors:
    return {"tokens": np.array([[len(text.ids)] for text in items], np.int32)}


class Embedding(EncoderTask):
    always_pools = True

    def read(self, ask: Ask) -> list[Tokens]:
        ask.require_among(("dimensions", "normalize", "prompt", "prompt_name", "token_arrays"))
        if ask.option("token_arrays", bool):
            return [self._tokenizer.framed(text) for text in ask.texts("text")]
        return self._texts(ask, "text")

    def write(self, ask: Ask, items: Sequence[Tokens], results: Sequence[Array]) -> Tensors:
        rows = np.stack(results)[:, : self._folder.sentence_config.get("truncate_dim")]
        width = rows.shape[1]
        if (wanted := ask.option("dimensions", int, width)) > width:
            raise BadRequest(f"dimensions is {wanted}, and this model gives only {width}.")
        # As OpenAI does, a vector of length 1 keeps that length when it is shortened.
        stays_unit = wanted < width and any(kind == "Normalize" for kind, _ in self._folder.modules)
        rows = rows[:, :wanted]
        rows = normalized(rows) if stays_unit or ask.option("normalize", bool) else rows
        return {"embedding": np.ascontiguousarray(rows, np.float32)} | _counts(items)


class Reranking(EncoderTask):
    def __init__(self, folder: Folder, placement: Placement) -> None:
        super().__init__(folder, placement)
        self._activate = activation(
            folder.sentence_config.get("activation_fn")
            or folder.config.get("sentence_transformers", {}).get("activation_fn")
            or folder.config.get("sbert_ce_default_activation_function")
            or "Sigmoid"
        )

    def read(self, ask: Ask) -> list[Tokens]:
        ask.require_among(("prompt", "prompt_name"))
        return self._texts(ask, "query", "document")

    def write(self, ask: Ask, items: Sequence[Tokens], results: Sequence[Array]) -> Tensors:
        return {"score": self._activate(np.stack(results)).astype(np.float32)} | _counts(items)


class Classification(EncoderTask):
    def _function(self, ask: Ask, labels: int) -> Step:
        problem = self._folder.config.get("problem_type")
        is_each_alone = problem == "multi_label_classification" or labels == 1
        usual = "none" if problem == "regression" else "sigmoid" if is_each_alone else "softmax"
        if (name := ask.option("function_to_apply", str, usual).lower()) not in FUNCTIONS:
            raise BadRequest(f"function_to_apply must be one of {', '.join(FUNCTIONS)}.")
        return FUNCTIONS[name]

    def _ranked(self, scores: Array, most: int | None) -> list[Json]:
        labels = self._folder.config.get("id2label", {})
        return [
            {"label": labels.get(str(index), f"LABEL_{index}"), "score": float(scores[index])}
            for index in np.argsort(-scores, kind="stable")[:most]
        ]

    def read(self, ask: Ask) -> list[Tokens]:
        ask.require_among(("function_to_apply", "top_k"))
        return self._texts(ask, "text", *ask.inputs.keys() & {"text_pair"})

    def write(self, ask: Ask, items: Sequence[Tokens], results: Sequence[Array]) -> Tensors:
        scores = self._function(ask, len(results[0]))(np.stack(results)).astype(np.float32)
        ranked = [self._ranked(row, ask.option("top_k", int)) for row in scores]
        return {"scores": scores, "result": json_column(ranked)} | _counts(items)


TASKS: dict[str, type[Embedding | Reranking | Classification]] = {
    "embedding": Embedding,
    "reranking": Reranking,
    "text-classification": Classification,
}
