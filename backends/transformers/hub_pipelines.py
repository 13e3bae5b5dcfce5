"""Every other task, on transformers' own pipeline, in batches that change no answer."""

import copy
import importlib.util
import itertools
import json
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import hub_torch  # First, since it says what to install.
import transformers
from hub_engine import MAX_CHARACTERS, require_readable
from hub_folder import Folder, Json, Placement
from hub_media import (
    as_json,
    as_wav,
    image_header,
    read_image,
    read_sound,
    read_video,
    require_short_sound,
    sound_seconds,
)
from hub_requests import STRUCTURED, parameters_of
from hub_tasks import ENTITIES, SPEECH, Ask, SliceSizes, estimated_tokens, json_column, too_long
from hub_turns import pause_if_due

from triton_backend.batches import BadRequest, Tensors

BATCH_SIZE = 16
# Their pipelines take lists, and give the same for an item whatever it is batched with.
BATCHED = (
    *("audio-classification", "depth-estimation", "fill-mask", "image-classification"),
    *("image-feature-extraction", "object-detection", ENTITIES, SPEECH),
    *("zero-shot-classification", "zero-shot-image-classification"),
)
# These are known to work in half precision.
HALVED = ("fill-mask", "image-classification", ENTITIES, "zero-shot-classification")
RESIZING = ("image-classification", "image-feature-extraction", "zero-shot-image-classification")
# What makes each of these pipelines cut a text that is too long. The last always does.
TRUNCATING: dict[str, Json] = {
    "feature-extraction": {"truncation": True},
    "fill-mask": {"tokenizer_kwargs": {"truncation": True}},
    "zero-shot-classification": {},
}
# An Audio Spectrogram Transformer reads frames of 25 ms, one every 10 ms.
AST_FRAME_SECONDS, AST_STEP_SECONDS = 0.025, 0.01
HYPOTHESIS = "This example is {}."  # The zero-shot pipeline's own default.
BATCH_PIXELS = 50_000_000
# Most models shrink or stretch every image to about this.
LEAST_PIXELS = 250_000
# Without a window, a model's memory grows quickly with the length of the sound.
MAX_UNWINDOWED_SECONDS = 120
MAX_SPOKEN_CHARACTERS, MAX_MASK_CANDIDATES = 2**12, 2**16
SLICE_SIZES = {
    "text": SliceSizes(least=512, most=2**13),
    "image": SliceSizes(least=4 * LEAST_PIXELS, most=BATCH_PIXELS),
    "audio": SliceSizes(least=30, most=BATCH_SIZE * 30),
}
ONE_ROW = SliceSizes(least=1, most=1)
# Their models keep nothing between runs, so other requests may run in the middle of one input.
PAUSING = (ENTITIES, SPEECH, "zero-shot-classification")
CLIENT_FAULTS = (TypeError, ValueError, KeyError, transformers.pipelines.PipelineException)


@dataclass(frozen=True)
class Item:
    load: Callable[[], Any]
    """Gives the pipeline's input. Decoded files are large, so only one batch's exist at a time."""
    parameters: Json
    size: int = 0
    kind: Hashable = None
    """Only items of one kind may share a batch."""
    truncation_side: str | None = None


def _batches(items: Sequence[Item], most: int) -> Iterator[list[int]]:
    """Indices, with items of like size together."""

    def group(index: int) -> str:
        item = items[index]
        return json.dumps([item.kind, item.parameters, item.truncation_side], sort_keys=True)

    ordered = sorted(range(len(items)), key=lambda index: (group(index), -items[index].size))
    for _, members in itertools.groupby(ordered, group):
        left = list(members)
        while left:
            count = max(min(most, BATCH_PIXELS // max(items[left[0]].size, 1)), 1)
            yield left[:count]
            left = left[count:]


def _window_of(extractor: Any) -> int:
    """Return how many samples a feature extractor pads or cuts all sound to, or 0."""
    if isinstance(extractor, transformers.ASTFeatureExtractor):
        seconds = AST_FRAME_SECONDS + AST_STEP_SECONDS * extractor.max_length
        return int(seconds * extractor.sampling_rate)
    return getattr(extractor, "n_samples", 0) or getattr(extractor, "nb_max_samples", 0)


def call_pipeline(pipeline: Any, inputs: Sequence[Any], parameters: Json) -> list[Any]:
    """Return the pipeline's result for each input, from one batch."""
    if len(inputs) == 1:
        return [pipeline(inputs[0], **parameters)]
    return list(pipeline(list(inputs), batch_size=len(inputs), **parameters))


def private_copy(pipeline: Any) -> Any:
    """Return a pipeline with the same weights, whose methods one request may replace."""
    own = copy.copy(pipeline)
    own.model = copy.copy(pipeline.model)
    return own


class Pipeline:
    def __init__(self, task: str, folder: Folder, placement: Placement) -> None:
        if task not in HALVED and placement.precision == "auto":
            placement = replace(placement, precision="fp32")
        self.own, self._task = hub_torch.open_pipeline(task, folder, placement), task
        if re.search("audio|speech|video", task) and not importlib.util.find_spec("av"):
            raise hub_torch.missing("av")
        self._batch_size = BATCH_SIZE if task in BATCHED else 1
        if tokenizer := self.own.tokenizer:
            self._own_side = tokenizer.truncation_side
            # Padding on the left would move every token's position.
            if tokenizer.pad_token is None or tokenizer.padding_side == "left":
                self._batch_size = 1
        if task in PAUSING:
            self.own.model.register_forward_pre_hook(self._pause)

    def _pause(self, *_: object) -> None:
        """Let other requests run. They may choose another side to cut a text on."""
        tokenizer = self.own.tokenizer
        side = tokenizer.truncation_side
        pause_if_due()
        tokenizer.truncation_side = side

    def _text_costs(self, ask: Ask) -> list[float]:
        most = MAX_SPOKEN_CHARACTERS if self._task == "text-to-audio" else MAX_CHARACTERS
        for text in ask.texts("text"):
            require_readable(len(text), most)
        labels = ask.options.get("candidate_labels")
        runs = len(labels) if isinstance(labels, list) else 1
        return [estimated_tokens(raw) * runs for raw in ask.inputs["text"]]

    def _sound_costs(self, files: Sequence[bytes]) -> list[float]:
        extractor = self.own.feature_extractor
        window = _window_of(extractor) / extractor.sampling_rate
        lengths: list[float] = []
        for raw in files:
            lengths.append(sound_seconds(raw))
            require_short_sound(sum(lengths))
        return [max(seconds, window, 1) for seconds in lengths]

    def slice_sizes(self, takes: str) -> SliceSizes:
        return SLICE_SIZES.get(takes, ONE_ROW)

    def costs(self, ask: Ask) -> list[float]:
        ((name, column),) = ask.inputs.items()
        if name == "text":
            return self._text_costs(ask)
        if name == "audio":
            return self._sound_costs(column)
        if name == "image":
            return [max(math.prod(image_header(raw).size), LEAST_PIXELS) for raw in column]
        return [1] * len(column)

    def _is_too_long(self, *parts: Any) -> bool:
        tokenizer = self.own.tokenizer
        return bool(len(tokenizer(*parts)["input_ids"]) > tokenizer.model_max_length)

    def _text(self, ask: Ask, index: int, text: str, parameters: Json) -> Item:
        item = Item(partial(str, text), parameters, len(text))
        if self._task not in TRUNCATING:
            return item
        parts = [text]
        if self._task == "fill-mask":
            masks = text.count(self.own.tokenizer.mask_token)
            if masks * ask.option("top_k", int, 5) > MAX_MASK_CANDIDATES:
                cause = f"text {index} asks for over {MAX_MASK_CANDIDATES} candidates."
                raise BadRequest(f"{cause} Use fewer masks, or a lower top_k.")
        if labels := parameters.get("candidate_labels"):
            longest = max(labels, key=lambda label: len(self.own.tokenizer.tokenize(label)))
            parts.append(parameters.get("hypothesis_template", HYPOTHESIS).format(longest))
        may_truncate, side = ask.allows_truncation(default=False), ask.truncation_side()
        if not self._is_too_long(*parts):
            return item
        if not may_truncate:
            raise too_long("text", index, self.own.tokenizer.model_max_length)
        return replace(item, parameters=parameters | TRUNCATING[self._task], truncation_side=side)

    def _sound(self, ask: Ask, raw: bytes, parameters: Json) -> Item:
        extractor = self.own.feature_extractor
        samples, window = read_sound(raw, extractor.sampling_rate), _window_of(extractor)
        heard = window or MAX_UNWINDOWED_SECONDS * extractor.sampling_rate
        if heard < len(samples) and not ask.allows_truncation(default=False):
            cause = f"this model hears only {heard / extractor.sampling_rate:.3g} s of the audio."
            raise BadRequest(f"{cause} Split it, or set truncate to true.")
        if not window:
            samples = samples[:heard]
        # For a model that has no fixed window, padding changes the answer.
        kind = None if len(samples) <= window else len(samples)
        return Item(lambda: samples, parameters, len(samples), kind)

    def _image(self, _ask: Ask, raw: bytes, parameters: Json) -> Item:
        width, height = image_header(raw).size
        kind = None if self._task in RESIZING else (width, height)
        return Item(partial(read_image, raw), parameters, width * height, kind)

    def _structured(self, text: str, parameters: Json) -> Any:
        fields = STRUCTURED[self._task](self.own, text)
        # The pipeline would drop a long table's last rows, and sum or count the rest.
        if self._task == "table-question-answering" and not parameters.get("truncation"):
            import pandas

            if self._is_too_long(pandas.DataFrame(fields["table"]), fields["query"]):
                limit = self.own.tokenizer.model_max_length
                cause = f"the table is over this model's limit of {limit} tokens."
                raise BadRequest(f"{cause} Shorten it, or set truncation to drop_rows_to_fit.")
        return fields

    def read(self, ask: Ask) -> list[Item]:
        (name,), parameters = ask.inputs, parameters_of(self._task, ask, self.own)
        if name == "text":
            return [
                self._text(ask, *one, parameters)
                for one in zip(ask.rows, ask.texts(name), strict=False)
            ]
        if name == "json":
            loads = (partial(self._structured, text, parameters) for text in ask.texts(name))
            return [Item(load, parameters) for load in loads]
        if name == "video":
            return [Item(partial(read_video, raw), parameters) for raw in ask.inputs[name]]
        read = self._image if name == "image" else self._sound
        return [read(ask, raw, parameters) for raw in ask.inputs[name]]

    def _call(self, inputs: Sequence[Any], parameters: Json) -> list[Any]:
        """Return the pipeline's result for each input. It may change `parameters`."""
        if boxes := parameters.pop("word_boxes", None):  # As a keyword, it would be ignored.
            inputs = [one | {"word_boxes": boxes} for one in inputs]
        return call_pipeline(self.own, inputs, parameters)

    def _run_batch(self, inputs: Sequence[Any], first: Item) -> list[Any]:
        parameters = first.parameters
        if tokenizer := self.own.tokenizer:
            tokenizer.truncation_side = first.truncation_side or self._own_side
        if len(inputs) > 1:
            # Memory may run out, and a processor that keeps proportions gives tensors that don't
            # stack.
            with suppress(RuntimeError):
                return self._call(inputs, copy.deepcopy(parameters))
        return [self._call([one], copy.deepcopy(parameters))[0] for one in inputs]

    def run(self, items: Sequence[Item]) -> Sequence[Any]:
        results: dict[int, Any] = {}
        for batch in _batches(items, self._batch_size):
            inputs = [items[index].load() for index in batch]
            try:
                found = self._run_batch(inputs, items[batch[0]])
            except CLIENT_FAULTS as error:
                raise BadRequest(f"the {self._task} pipeline refuses it: {error}") from None
            results.update(zip(batch, found, strict=True))
        return [results[index] for index in range(len(items))]

    def _plain(self, ask: Ask, item: Item, result: Any) -> Any:
        """Return a result as the client gets it."""
        if self._task == "text-to-audio":
            return result | {"audio": as_wav(result["audio"], result["sampling_rate"])}
        return result

    def write(self, ask: Ask, items: Sequence[Item], results: Sequence[Any]) -> Tensors:
        plain = [self._plain(ask, *pair) for pair in zip(items, results, strict=True)]
        return {"result": json_column(plain, as_json)}
