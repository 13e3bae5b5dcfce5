"""The tasks that run in length buckets on either engine: embedding, reranking and classifying."""

import bisect
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from hub_engine import (
    DOCUMENT,
    MAX_CHARACTERS,
    QUERY,
    Array,
    Encoded,
    TextEngine,
    TextOptions,
    require_readable,
    shortened,
)
from hub_folder import Folder, Json, Placement
from hub_modules import ACTIVATIONS, Step, normalized, sigmoid, softmax
from hub_prompts import NO_PROMPTS, Prompts
from hub_tasks import (
    CLASSIFICATION,
    EMBEDDING,
    RERANKING,
    TRUNCATION_OPTIONS,
    Ask,
    NotFinite,
    SliceSizes,
    estimated_tokens,
    json_column,
    too_long,
)
from hub_turns import pause_if_due

from triton_backend.batches import BadRequest, Tensors

FUNCTIONS = {"none": ACTIVATIONS["Identity"], "sigmoid": sigmoid, "softmax": softmax}
COMMON_OPTIONS = (*TRUNCATION_OPTIONS, "mark_truncated")
PROMPT_OPTIONS = ("prompt", "prompt_name")
# Each text gets a copy of it.
MAX_PROMPT_CHARACTERS = 2**14
CHUNKS_A_RUN = 8
# As Voyage's, NVIDIA's and Cohere's APIs name them. A model may have a prompt of the same name.
ROLES = {
    **dict.fromkeys(("query", "search_query"), QUERY),
    **dict.fromkeys(("document", "passage", "search_document"), DOCUMENT),
    **dict.fromkeys(("classification", "clustering")),
}
LANGCHAIN_FIX = "LangChain's OpenAIEmbeddings sends text with check_embedding_ctx_length=False."
AMBIGUOUS_IDS = (
    "a token array without this model's special tokens may be another tokenizer's. "
    f"Send text, or set own_tokens to true if the ids are this model's. {LANGCHAIN_FIX}"
)


def open_engine(task: str, folder: Folder, placement: Placement) -> TextEngine:
    """Load the model. Each engine imports its own libraries, so a graph never loads PyTorch."""
    if folder.has_graph or task == CLASSIFICATION:
        from hub_encoders import Encoder

        return Encoder(task, folder, placement)
    from hub_sentence import SentenceEngine

    return SentenceEngine(task, folder, placement)


def stacked(rows: Sequence[Array]) -> Array:
    """Return the rows as one array of fp32. Raises NotFinite for NaN or infinity."""
    values = np.stack(rows).astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise NotFinite
    return values


def _token_counts(ask: Ask, items: Sequence[Encoded]) -> Tensors:
    """Return the `tokens` output, which also says what was cut, if the request asks for that."""
    counts = np.array([[item.length] for item in items], np.int32)
    # A stored model's outputs are fixed, and Triton 2.51 passes on no parameter of a response.
    if ask.option("mark_truncated", bool):
        counts[[item.is_truncated for item in items]] *= -1
    return {"tokens": counts}


class TextTask:
    truncates_by_default = True
    implicit_prompts: tuple[str, ...] = ()
    """The names of the prompts that the library gives every model, empty if it has none."""

    def __init__(self, engine: TextEngine, folder: Folder, prompts: Prompts = NO_PROMPTS) -> None:
        self._engine, self._folder = engine, folder
        own_texts = {**dict.fromkeys(self.implicit_prompts, ""), **engine.prompts}
        self._prompts = prompts.over(Prompts(own_texts, engine.default_prompt_name))
        self._max_tokens = folder.max_tokens

    def slice_sizes(self, takes: str) -> SliceSizes:
        return SliceSizes(least=512, most=2**16)

    def costs(self, ask: Ask) -> list[float]:
        prompt = ask.option("prompt", str, "")
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            cause = f"the prompt is over the limit of {MAX_PROMPT_CHARACTERS} characters."
            raise BadRequest(f"{cause} Shorten it.")
        added = len(prompt) // 4
        most = self._max_tokens * ask.option("max_chunks_per_doc", int, 1)
        rows = zip(*ask.inputs.values(), strict=True)
        return [min(added + sum(map(estimated_tokens, row)), most) for row in rows]

    def _text_options(self, ask: Ask, input_type: str | None = None) -> TextOptions:
        # A request may name these two for any model.
        prompts = {QUERY: "", DOCUMENT: "", **self._prompts.texts}
        role = ROLES[input_type] if input_type else None
        usual = input_type if input_type in prompts else role or self._prompts.default_name
        name = ask.option("prompt_name", str, usual)
        if name is not None and name not in prompts:
            raise BadRequest(f"there is no prompt {name[:100]!r}. Use {' or '.join(prompts)}.")
        prompt = ask.option("prompt", str, prompts.get(name, ""))
        return TextOptions(prompt, role, ask.truncation_side())

    def _check(self, ask: Ask, name: str, items: Sequence[Encoded], role: str | None) -> None:
        """Refuse a text that the model cannot answer, or could answer only by cutting it."""
        may_truncate = ask.allows_truncation(self.truncates_by_default)
        for index, item in zip(ask.rows, items, strict=False):
            if item.is_truncated and not may_truncate:
                raise too_long(name, index, self._engine.limit(role) or item.length)
            if not item.length and self._engine.needs_tokens(role):
                raise BadRequest(f"{name} {index} is empty, and this model adds no token to it.")

    def run(self, items: Sequence[Any]) -> Sequence[Array]:
        return self._engine.run(items)


def _parse_ids(text: str) -> list[int]:
    require_readable(len(text), 8 * MAX_CHARACTERS)
    try:
        ids = json.loads(text)
    except (ValueError, RecursionError):
        ids = None
    if not (isinstance(ids, list) and ids and all(type(one) is int for one in ids)):
        raise BadRequest("a token array is empty, or holds something other than numbers.")
    return ids


class Embedding(TextTask):
    implicit_prompts = (QUERY, DOCUMENT)

    def _from_ids(self, ask: Ask, text: str, options: TextOptions) -> Encoded:
        """Read a JSON array of token ids, and cut it as the same text would be cut."""
        if (vocabulary := self._engine.vocabulary) is None:
            raise BadRequest(f"this model takes only text. {LANGCHAIN_FIX}")
        ids, (size, opening, closing) = _parse_ids(text), vocabulary
        if not (ask.option("own_tokens", bool) or vocabulary.frames(ids)):
            raise BadRequest(AMBIGUOUS_IDS)
        if stray := [one for one in ids if not 0 <= one < size]:
            raise BadRequest(f"there is no token {stray[0]}. This model has 0 to {size - 1}.")
        if ids[: len(opening)] == opening:
            is_closed = closing and ids[-len(closing) :] == closing
            ids = ids[len(opening) : -len(closing) if is_closed else None]
        room = len(ids)
        if limit := self._engine.limit(options.role):
            room = limit - len(opening) - len(closing)
        keeps_end = (options.side or self._engine.truncation_side) == "left"
        kept = ids[-room:] if keeps_end else ids[:room]
        return self._engine.from_ids([*opening, *kept, *closing], len(kept) < len(ids))

    def read(self, ask: Ask) -> Sequence[Encoded]:
        own = ("dimensions", "input_type", "normalize", "own_tokens", "token_arrays")
        ask.require_among((*own, *PROMPT_OPTIONS, *COMMON_OPTIONS))
        input_type = ask.option("input_type", str)
        if input_type is not None and input_type not in ROLES:
            raise BadRequest(f"input_type must be one of {', '.join(ROLES)}.")
        options, texts = self._text_options(ask, input_type), ask.texts("text")
        if not ask.option("token_arrays", bool):
            items = self._engine.encode(texts, options)
        elif options.prompt and ask.options.keys() & {"input_type", *PROMPT_OPTIONS}:
            raise BadRequest("a prompt cannot be added to token ids. Send text.")
        else:
            items = [self._from_ids(ask, text, options) for text in texts]
        self._check(ask, "text", items, options.role)
        return items

    def write(self, ask: Ask, items: Sequence[Encoded], results: Sequence[Array]) -> Tensors:
        rows, wanted = stacked(results), ask.option("dimensions", int)
        if wanted and wanted > rows.shape[1]:
            raise BadRequest(f"dimensions is {wanted}, and this model gives only {rows.shape[1]}.")
        rows = rows[:, :wanted]
        # OpenAI's API gives length 1 for any `dimensions`, and its clients count on that.
        if ask.option("normalize", bool, wanted is not None):
            rows = normalized(rows)
        return {"embedding": np.ascontiguousarray(rows)} | _token_counts(ask, items)


class Document(NamedTuple):
    """A document with its query, as one chunk or several. Its score is that of the best."""

    chunks: Sequence[Encoded]
    is_truncated: bool

    @property
    def length(self) -> int:
        return sum(chunk.length for chunk in self.chunks)


class Reranking(TextTask):
    def _first_tokens(self, text: str, count: int) -> str:
        """Return the shortest start of the text that has its first `count` tokens."""
        bare_ids = self._engine.bare_ids
        start = str(shortened(text, count, "right", bare_ids))
        if len(ids := bare_ids(start)) <= count:
            return text

        # A search, because tokenizers 1.0 does not say where in the text a token is.
        def has_them(length: int) -> bool:
            return bare_ids(start[:length])[:count] == ids[:count]

        return start[: bisect.bisect_left(range(len(start)), True, key=has_them)]

    def _chunks(self, query: str, document: str, options: TextOptions) -> Iterator[str]:
        """Split a document into parts that each fit beside the query."""
        limit = self._engine.limit(None)
        (shortest,) = self._engine.encode([(query, "a")], options)
        while limit and shortest.length < limit:
            chunk = self._first_tokens(document, limit - shortest.length)
            if not (rest := document[len(chunk) :].lstrip()):
                break
            yield chunk
            pause_if_due()
            document = rest
        yield document

    def _in_chunks(self, pair: tuple[str, str], most: int, options: TextOptions) -> Document:
        parts = list(itertools.islice(self._chunks(*pair, options), most + 1))
        chunks = self._engine.encode([(pair[0], part) for part in parts[:most]], options)
        return Document(chunks, len(parts) > most or any(one.is_truncated for one in chunks))

    def read(self, ask: Ask) -> list[Document]:
        own = ("max_chunks_per_doc", "max_tokens_per_doc", "raw_scores")
        ask.require_among((*own, *PROMPT_OPTIONS, *COMMON_OPTIONS))
        options, texts = self._text_options(ask), ask.texts("document")
        most_chunks = ask.option("max_chunks_per_doc", int, 1)
        most_tokens, limit = ask.option("max_tokens_per_doc", int), self._engine.limit(None)
        if most_tokens and (limit is None or most_tokens < limit * most_chunks):
            texts = [self._first_tokens(text, most_tokens) for text in texts]
        pairs = list(zip(ask.texts("query"), texts, strict=True))
        documents = []
        for pair, whole in zip(pairs, self._engine.encode(pairs, options), strict=True):
            if whole.is_truncated and most_chunks > 1:
                documents.append(self._in_chunks(pair, most_chunks, options))
            else:
                documents.append(Document([whole], whole.is_truncated))
        self._check(ask, "document", documents, None)
        return documents

    def run(self, items: Sequence[Document]) -> list[Array]:
        best = list(self._engine.run([item.chunks[0] for item in items]))
        for index, item in enumerate(items):
            for start in range(1, len(item.chunks), CHUNKS_A_RUN):
                pause_if_due()
                scores = self._engine.run(item.chunks[start : start + CHUNKS_A_RUN])
                best[index] = np.max([best[index], *scores], axis=0)
        return best

    def write(self, ask: Ask, items: Sequence[Document], results: Sequence[Array]) -> Tensors:
        scores = stacked(results)
        if not ask.option("raw_scores", bool):
            scores = self._engine.activate(scores).astype(np.float32)
        return {"score": scores} | _token_counts(ask, items)


class Classification(TextTask):
    # A verdict on the start of a text is no verdict on the text.
    truncates_by_default = False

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

    def read(self, ask: Ask) -> Sequence[Encoded]:
        ask.require_among(("function_to_apply", "top_k", *COMMON_OPTIONS))
        firsts = ask.texts("text")
        seconds = ask.texts("text_pair") if "text_pair" in ask.inputs else [""] * len(firsts)
        # The pipeline too takes an empty second text for none.
        texts = [(a, b) if b else a for a, b in zip(firsts, seconds, strict=True)]
        items = self._engine.encode(texts, TextOptions(side=ask.truncation_side()))
        self._check(ask, "text", items, None)
        return items

    def write(self, ask: Ask, items: Sequence[Encoded], results: Sequence[Array]) -> Tensors:
        scores = self._function(ask, len(results[0]))(stacked(results)).astype(np.float32)
        ranked = [self._ranked(row, ask.option("top_k", int)) for row in scores]
        return {"scores": scores, "result": json_column(ranked)} | _token_counts(ask, items)


TASKS: dict[str, type[Embedding | Reranking | Classification]] = {
    EMBEDDING: Embedding,
    RERANKING: Reranking,
    CLASSIFICATION: Classification,
}
