"""What every task has in common: many requests in one run, and no request failing another."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from hub_folder import Folder, Json, Placement
from hub_prompts import NO_PROMPTS, Prompts
from numpy.typing import NDArray

from triton_backend.batches import BadRequest, Tensors

EMBEDDING, RERANKING, CLASSIFICATION = "embedding", "reranking", "text-classification"
ENTITIES, SPEECH = "token-classification", "automatic-speech-recognition"
ENCODER_TASKS = (EMBEDDING, RERANKING, CLASSIFICATION)
# Hugging Face's servers use the first name, and transformers the second.
TRUNCATE = ("truncate", "truncation")
TRUNCATION_OPTIONS = (*TRUNCATE, "truncation_direction")


class NotFinite(Exception):
    """An answer has NaN or infinity in it, which no client could use."""


@dataclass(frozen=True)
class Ask:
    inputs: dict[str, list[bytes]]
    options: Json
    outputs: Collection[str]
    rows: Sequence[int] = range(2**31)
    """The place of each row in the client's own request."""
    ticket: str | None = None
    """The name by which the gateway says that the client has left."""

    def part(self, indices: Sequence[int]) -> "Ask":
        """Return the same request with only these rows."""
        inputs = {name: [column[i] for i in indices] for name, column in self.inputs.items()}
        return replace(self, inputs=inputs, rows=[self.rows[i] for i in indices])

    def texts(self, name: str) -> list[str]:
        try:
            return [raw.decode() for raw in self.inputs[name]]
        except UnicodeDecodeError as error:
            raise BadRequest(f"{name} is not UTF-8: {error}.") from None

    def require_among(self, known: Collection[str]) -> None:
        if stray := [name for name in self.options if name not in known]:
            takes = ", ".join(sorted(known)) or "none"
            raise BadRequest(f"this model has no parameter {stray[0][:100]!r}. It takes {takes}.")

    def option(self, name: str, kind: type, default: Any = None) -> Any:
        value = self.options.get(name)
        is_too_low = isinstance(value, int) and kind is int and value < 1
        if value is not None and (type(value) is not kind or is_too_low):
            wanted = {int: "a number from 1", bool: "true or false"}.get(kind, "text")
            raise BadRequest(f"the parameter {name} must be {wanted}.")
        return default if value is None else value

    def allows_truncation(self, default: bool) -> bool:
        """Return whether a text that is over the model's length may be cut."""
        return bool(self.option("truncate", bool, self.option("truncation", bool, default)))

    def truncation_side(self) -> str | None:
        """Return the end that a long text loses, left or right, if the request names one."""
        side: str = self.option("truncation_direction", str, "").lower()
        if side not in ("", "left", "right"):
            raise BadRequest("the parameter truncation_direction must be left or right.")
        return side or None


def too_long(name: str, index: int, limit: int) -> BadRequest:
    """Return the refusal of an input that is over the model's length."""
    cause = f"{name} {index} is over this model's limit of {limit} tokens."
    return BadRequest(f"{cause} Shorten it, or set truncate to true.")


class SliceSizes(NamedTuple):
    """The range of a slice's cost, in tokens, pixels or seconds. Memory sets its upper end."""

    least: float
    most: float


def estimated_tokens(raw: bytes) -> int:
    """Return about how many tokens a text has, with those that a model adds."""
    return len(raw) // 4 + 4


class Task(Protocol):
    def slice_sizes(self, takes: str) -> SliceSizes:
        """Return the range of a slice's cost, given the name of the model's first input."""

    def costs(self, ask: Ask) -> Sequence[float]:
        """Estimate each row's cost, quickly and without using the model. Raises BadRequest."""

    def read(self, ask: Ask) -> Sequence[Any]:
        """An item for each row of the request. Raises BadRequest."""

    def run(self, items: Sequence[Any]) -> Sequence[Any]:
        """A result for each, in their order."""

    def write(self, ask: Ask, items: Sequence[Any], results: Sequence[Any]) -> Tensors: ...


def json_column(values: Sequence[Any], default: Any = None) -> NDArray[Any]:
    """Return a tensor with one JSON text in each row."""
    try:
        texts = [json.dumps(value, default=default, allow_nan=False) for value in values]
    except ValueError:
        raise NotFinite from None
    return np.array([[text.encode()] for text in texts], object)


def open_task(
    name: str, folder: Folder, placement: Placement, prompts: Prompts = NO_PROMPTS
) -> Task:
    """Load a model for a task. Each kind imports its own libraries, so ONNX needs no PyTorch."""
    if name in ENCODER_TASKS:
        from hub_text import TASKS, open_engine

        return TASKS[name](open_engine(name, folder, placement), folder, prompts)
    if name == ENTITIES:
        from hub_entities import Entities

        return Entities(name, folder, placement)
    if name == SPEECH:
        from hub_speech import Speech

        return Speech(name, folder, placement)
    from hub_pipelines import Pipeline

    return Pipeline(name, folder, placement)


def _answer_together(task: Task, read: Sequence[tuple[Ask, Sequence[Any]]]) -> list[Tensors]:
    results, answers = iter(task.run([item for _, items in read for item in items])), []
    for ask, items in read:
        outputs = task.write(ask, items, [next(results) for _ in items])
        answers.append({name: outputs[name] for name in ask.outputs})
    return answers


def _answer(task: Task, read: Sequence[tuple[Ask, Sequence[Any]]]) -> Sequence[Tensors | Exception]:
    """If they fail together, each runs alone, so that only the one at fault fails."""
    try:
        return _answer_together(task, read)
    except Exception as error:
        if len(read) == 1:
            return [error]
    return [_answer(task, [one])[0] for one in read]


def answer_all(task: Task, asks: Sequence[Ask]) -> list[Tensors | Exception]:
    answers: dict[int, Tensors | Exception] = {}
    read: dict[int, tuple[Ask, Sequence[Any]]] = {}
    for index, ask in enumerate(asks):
        try:
            read[index] = ask, task.read(ask)
        except Exception as error:
            answers[index] = error
    answers.update(zip(read, _answer(task, list(read.values())) if read else (), strict=True))
    return [answers[index] for index in range(len(asks))]
