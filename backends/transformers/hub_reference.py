"""Reference answers: recording them from a model's own library, and holding our engines to them."""

import base64
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from hub_engine import Array, Text, TextOptions
from hub_folder import Folder, Json, Placement
from hub_modules import normalized
from hub_samples import SAMPLES, sample_for, story
from hub_tasks import (
    CLASSIFICATION,
    EMBEDDING,
    ENCODER_TASKS,
    RERANKING,
    SPEECH,
    Ask,
    Task,
    answer_all,
    open_task,
)
from hub_text import TASKS, open_engine, stacked

from triton_backend.batches import Tensors
from triton_backend.host import usable_cores

FILE, FORMAT = "triton-reference-answers.json", 1
OUTPUTS = {EMBEDDING: "embedding", RERANKING: "score", CLASSIFICATION: "scores"}
LEAST_COSINE, MOST_DIFFERENCE = 0.9999, 0.001
# A longer text would take minutes and gigabytes. Past this, only the limit itself is compared.
MOST_TOKENS = 2048
# Their answers are a few labels or words, and we can make up an input for each.
RECORDED_PIPELINES = (
    *("audio-classification", "fill-mask", "image-classification", "object-detection", SPEECH),
    *("token-classification", "zero-shot-classification", "zero-shot-image-classification"),
)


class Disagreement(Exception):
    """The model, as it would be served, does not give its library's answers."""


def placement_for(precision: str, gpu: int | None = 0) -> Placement:
    """Return a placement on all of the cores, or on the GPU if the engine can use one."""
    return Placement(usable_cores(), precision, gpu, lambda *_: None)


def _answer(task: Task, ask: Ask) -> Tensors:
    (answer,) = answer_all(task, [ask])
    if isinstance(answer, Exception):
        raise answer
    return answer


def _columns(task: str, texts: Sequence[Text]) -> dict[str, list[str]]:
    if isinstance(texts[0], str):
        return {"text": list(map(str, texts))}
    names = ("query", "document") if task == RERANKING else ("text", "text_pair")
    return {name: [pair[index] for pair in texts] for index, name in enumerate(names)}


def _ask(task: str, inputs: dict[str, list[str]], options: Json) -> Ask:
    encoded = {name: [text.encode() for text in column] for name, column in inputs.items()}
    return Ask(encoded, options, [OUTPUTS[task], "tokens"])


def agreement(task: str, right: Array, found: Array) -> tuple[bool, str]:
    """Return whether two sets of answers are the same to full precision, and how close in words."""
    if right.shape != found.shape:
        return False, f"an answer has {found.shape[-1]} numbers, not {right.shape[-1]}"
    if task in (RERANKING, CLASSIFICATION):
        most = float(np.abs(right - found).max())
        is_close = most <= MOST_DIFFERENCE * max(float(np.abs(right).max()), 1)
        return is_close, f"scores differ by at most {most:.2g}"
    lengths = np.linalg.norm(right, axis=-1)
    cosines = (normalized(right) * normalized(found)).sum(-1)
    least = float(np.where(lengths > 0, cosines, 1).min())
    stretch = float((abs(np.linalg.norm(found, axis=-1) - lengths) / lengths.clip(1e-9)).max())
    is_close = least >= LEAST_COSINE and stretch <= MOST_DIFFERENCE
    return is_close, f"the least cosine is {least:.6f} and lengths differ by {stretch:.1%}"


@dataclass(frozen=True)
class Case:
    """A request to the backend, and the library's answer for each of its rows alone."""

    inputs: dict[str, list[str]]
    options: Json
    answers: list[Any]
    tokens: list[int] | None = None
    limit: int | None = None
    """The length at which the library cuts such a text."""


@dataclass(frozen=True)
class Reference:
    task: str
    library: str
    cases: list[Case]

    def check(self, folder: Folder) -> str:
        """Run each case as a batch through the code that will serve, and say how close it is."""
        engine = open_engine(self.task, folder, placement_for("fp32"))
        task, right, found = TASKS[self.task](engine, folder), [], []
        for case in self.cases:
            answer = _answer(task, _ask(self.task, case.inputs, case.options))
            limit = engine.limit(case.options.get("input_type"))
            if answer["tokens"].ravel().tolist() != case.tokens or case.limit not in (None, limit):
                raise Disagreement(f"it does not split or cut a text as {self.library} does")
            right.append(np.array(case.answers, np.float32))
            found.append(answer[OUTPUTS[self.task]])
        for pair in zip(right, found, strict=True):
            is_same, closeness = agreement(self.task, *pair)
            if not is_same:
                raise Disagreement(f"beside {self.library}, {closeness}")
        # The first case has every sample.
        return f"beside {self.library} {agreement(self.task, right[0], found[0])[1]}"

    def save(self, folder: Folder) -> None:
        if self.cases:
            (folder.path / FILE).write_text(json.dumps({"format": FORMAT, **asdict(self)}))


def _rounded(rows: Sequence[Any]) -> list[list[float]]:
    values = stacked(rows).reshape(len(rows), -1)
    return [[float(f"{value:.7g}") for value in row] for row in values]


def _past_limit(tokenize: Callable[[str], Sequence[object]], limit: int | None) -> str:
    """Return a text that is a little over the limit, or over MOST_TOKENS."""
    tokens_a_sentence = max(len(tokenize(story(8))) / 8, 1)
    return story(math.ceil(1.1 * min(limit or MOST_TOKENS, MOST_TOKENS) / tokens_a_sentence) + 1)


def _embedding_cases(engine: Any) -> Iterator[Case]:
    model = engine.model
    limits: set[int | None] = set()
    encoders = {None: model.encode, "query": model.encode_query, "document": model.encode_document}
    for role in engine.roles:
        texts, limit = list(SAMPLES[4:7] if limits else SAMPLES), engine.limit(role)
        if limit not in limits:
            texts.append(_past_limit(engine.bare_ids, limit))
        limits.add(limit)
        prompt = model.prompts.get(role or model.default_prompt_name, "")
        tokens = [item.length for item in engine.encode(texts, TextOptions(prompt, role))]
        answers = _rounded(encoders[role](texts, batch_size=1))
        yield Case({"text": texts}, {"input_type": role} if role else {}, answers, tokens, limit)


def _reranking_cases(engine: Any) -> Iterator[Case]:
    import torch

    model, limit = engine.model, engine.limit(None)
    long = _past_limit(engine.bare_ids, limit)
    prompt = model.prompts.get(model.default_prompt_name, "")
    pairs = [*((SAMPLES[2], text) for text in (*SAMPLES, long)), (long, SAMPLES[3])]
    # A sigmoid would hide any difference between two large scores.
    for given, activation in ((pairs, torch.nn.Identity()), (pairs[:4], None)):
        tokens = [item.length for item in engine.encode(given, TextOptions(prompt))]
        answers = _rounded(model.predict(given, batch_size=1, activation_fn=activation))
        options = {"raw_scores": activation is not None}
        yield Case(_columns(RERANKING, given), options, answers, tokens, limit)


def _classification_cases(folder: Folder) -> Iterator[Case]:
    from hub_torch import open_pipeline

    pipeline = open_pipeline(CLASSIFICATION, folder, placement_for("fp32"))
    tokenizer, labels = pipeline.tokenizer, pipeline.model.config.id2label
    limit = tokenizer.model_max_length
    long = _past_limit(tokenizer.tokenize, limit)
    singles, pairs = [*SAMPLES, long], [(SAMPLES[2], text) for text in SAMPLES[3:7]]
    for texts, function in ((singles, "none"), (pairs, None)):
        columns = _columns(CLASSIFICATION, texts)
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        results = pipeline(rows, top_k=None, truncation=True, function_to_apply=function)
        scores = ({one["label"]: one["score"] for one in result} for result in results)
        answers = _rounded([[row[labels[index]] for index in sorted(labels)] for row in scores])
        tokens = [len(tokenizer(**row, truncation=True)["input_ids"]) for row in rows]
        options = {"truncate": True} | ({"function_to_apply": function} if function else {})
        yield Case(columns, options, answers, tokens, limit)


def _pipeline_cases(task: str, folder: Folder) -> Iterator[Case]:
    pipeline: Any = open_task(task, folder, placement_for("fp32"))
    if task not in RECORDED_PIPELINES:
        return
    sample = sample_for(task, pipeline.own)
    ((name, column),) = sample.inputs.items()
    alone = (_answer(pipeline, Ask({name: [one]}, sample.options, ["result"])) for one in column)
    answers = [json.loads(answer["result"][0, 0]) for answer in alone]
    texts = [(one if name == "text" else base64.b64encode(one)).decode() for one in column]
    yield Case({name: texts}, sample.options, answers)


def record(task: str, folder: Folder) -> Reference:
    """Ask the model's own library. Raises ConfigError if that cannot load all of its weights."""
    if task in (EMBEDDING, RERANKING):
        engine = open_engine(task, folder, placement_for("fp32"))
        cases = _embedding_cases(engine) if task == EMBEDDING else _reranking_cases(engine)
        library = "sentence-transformers"
    else:
        is_text = task == CLASSIFICATION
        cases = _classification_cases(folder) if is_text else _pipeline_cases(task, folder)
        library = "transformers"
    return Reference(task, f"{library} {version(library)}", list(cases))


def sample_outputs(task: str, folder: Folder, precision: str) -> Array:
    """Return a row of numbers for each sample, for comparing two precisions of one model."""
    served: Any = open_task(task, folder, placement_for(precision))
    if task in ENCODER_TASKS:
        texts: list[Text] = [(SAMPLES[2], one) if task == RERANKING else one for one in SAMPLES]
        options = {"truncate": True} | ({"input_type": "document"} if task == EMBEDDING else {})
        return _answer(served, _ask(task, _columns(task, texts), options))[OUTPUTS[task]]
    # Pipelines' results are of all kinds, so this takes what the model itself first gives.
    outputs = []
    served.own.model.register_forward_hook(lambda _model, _given, made: outputs.append(made[0]))
    _answer(served, sample_for(task, served.own))
    return np.asarray(outputs[0].float().cpu().detach().reshape(1, -1))
