"""Every other task, on transformers' own pipeline, in batches that change no answer."""

import importlib.util
import itertools
import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import hub_torch  # First, since it says what to install.
import transformers
from hub_folder import Folder, Json, Placement
from hub_media import as_json, as_wav, image_header, read_image, read_sound, read_video
from hub_requests import STRUCTURED, parameters_of
from hub_tasks import Ask, json_column

from triton_backend.batches import BadRequest, Tensors
from triton_backend.config import ConfigError

SPEECH = "automatic-speech-recognition"
BATCH_SIZE = 16
# A model with no way of its own through long sound gets it in pieces, as its memory is quadratic.
WHOLE_SECONDS, PIECE_SECONDS = 60, 30
# Their pipelines take lists, and give the same for an item whatever it is batched with.
BATCHED = (
    *("audio-classification", "depth-estimation", "fill-mask", "image-classification"),
    *("image-feature-extraction", "object-detection", "token-classification", SPEECH),
    *("zero-shot-classification", "zero-shot-image-classification"),
)
# These are known to work in half precision.
HALVED = ("fill-mask", "image-classification", "token-classification", "zero-shot-classification")
RESIZING = ("image-classification", "image-feature-extraction", "zero-shot-image-classification")
BATCH_PIXELS = 50_000_000
CLIENT_FAULTS = (TypeError, ValueError, KeyError, transformers.pipelines.PipelineException)


@dataclass(frozen=True)
class Item:
    load: Callable[[], Any]
    """Gives the pipeline's input. Decoded files are large, so only one batch's exist at a time."""
    parameters: Json
    size: int = 0
    kind: Hashable = None
    """Only items of one kind may share a batch."""


def _batches(items: Sequence[Item], most: int) -> Iterator[list[int]]:
    """Indices, with items of like size together."""

    def group(index: int) -> str:
        return json.dumps([items[index].kind, items[index].parameters], sort_keys=True)

    ordered = sorted(range(len(items)), key=lambda index: (group(index), -items[index].size))
    for _, members in itertools.groupby(ordered, group):
        left = list(members)
        while left:
            count = max(min(most, BATCH_PIXELS // max(items[left[0]].size, 1)), 1)
            yield left[:count]
            left = left[count:]


class Pipeline:
    def __init__(self, task: str, folder: Folder, placement: Placement) -> None:
        if task not in HALVED and placement.precision == "auto":
            placement = replace(placement, precision="fp32")
        device, dtype = hub_torch.place(placement, folder)
        try:
            self.own = transformers.pipeline(
                task, str(folder.path), device=device, dtype=dtype, **hub_torch.SAFELY
            )
        except (ImportError, KeyError, ValueError, OSError) as error:
            reason = " ".join(str(error).split())[:500]
            raise ConfigError(f"transformers cannot open it for {task}: {reason}") from None
        self._task = task
        hub_torch.watch_for_overflow(self.own.model, placement)
        if re.search("audio|speech|video", task) and not importlib.util.find_spec("av"):
            raise hub_torch.missing("av")
        if tokenizer := self.own.tokenizer:
            tokenizer.model_max_length = min(tokenizer.model_max_length, folder.max_tokens)

    def _sound(self, raw: bytes, parameters: Json) -> Item:
        extractor = self.own.feature_extractor
        samples = read_sound(raw, extractor.sampling_rate)
        seconds, window = len(samples) / extractor.sampling_rate, getattr(extractor, "n_samples", 0)
        if self._task == SPEECH and window and len(samples) > window:
            # Whisper moves through long sound by its own timestamps.
            timestamps = parameters.get("return_timestamps") or True
            parameters = parameters | {"return_timestamps": timestamps}
        elif self._task == SPEECH and seconds > WHOLE_SECONDS and self.own.type.startswith("ctc"):
            parameters = parameters | {"chunk_length_s": PIECE_SECONDS}
        # Whisper pads all sound to its window. For other models, padding changes the answer.
        kind = None if len(samples) <= window else len(samples)
        return Item(lambda: samples, parameters, len(samples), kind)

    def _image(self, raw: bytes, parameters: Json) -> Item:
        width, height = image_header(raw).size
        kind = None if self._task in RESIZING else (width, height)
        return Item(partial(read_image, raw), parameters, width * height, kind)

    def read(self, ask: Ask) -> list[Item]:
        (name,), parameters = ask.inputs, parameters_of(self._task, ask, self.own)
        if name == "text":
            return [Item(partial(str, text), parameters, len(text)) for text in ask.texts(name)]
        if name == "json":
            reading = partial(STRUCTURED[self._task], self.own)
            return [Item(partial(reading, text), parameters) for text in ask.texts(name)]
        if name == "video":
            return [Item(partial(read_video, raw), parameters) for raw in ask.inputs[name]]
        read = self._image if name == "image" else self._sound
        return [read(raw, parameters) for raw in ask.inputs[name]]

    def _call(self, inputs: Sequence[Any], parameters: Json) -> list[Any]:
        fresh: Json = json.loads(json.dumps(parameters))  # Pipelines change what they are given.
        if prompt := fresh.pop("prompt", None):
            ids = self.own.tokenizer.get_prompt_ids(prompt, return_tensors="pt")
            fresh.setdefault("generate_kwargs", {})["prompt_ids"] = ids.to(self.own.device)
        if boxes := fresh.pop("word_boxes", None):  # As a keyword, it would be ignored.
            inputs = [one | {"word_boxes": boxes} for one in inputs]
        if len(inputs) == 1:
            return [self.own(inputs[0], **fresh)]
        # Memory may run out, and a processor that keeps proportions gives tensors that don't stack.
        with suppress(RuntimeError):
            return list(self.own(list(inputs), batch_size=len(inputs), **fresh))
        return [self._call([one], parameters)[0] for one in inputs]

    def run(self, items: Sequence[Item]) -> Sequence[Any]:
        results: dict[int, Any] = {}
        for batch in _batches(items, BATCH_SIZE if self._task in BATCHED else 1):
            inputs = [items[index].load() for index in batch]
            try:
                found = self._call(inputs, items[batch[0]].parameters)
            except CLIENT_FAULTS as error:
                raise BadRequest(f"the {self._task} pipeline refuses it: {error}") from None
            results.update(zip(batch, found, strict=True))
        return [results[index] for index in range(len(items))]

    def _plain(self, ask: Ask, item: Item, result: Any) -> Any:
        if self._task == "text-to-audio":
            return result | {"audio": as_wav(result["audio"], result["sampling_rate"])}
        if self._task != SPEECH:
            return result
        if not (ask.options.get("return_timestamps") or ask.options.get("return_language")):
            result.pop("chunks", None)
        return result | {"duration": item.size / self.own.feature_extractor.sampling_rate}

    def write(self, ask: Ask, items: Sequence[Item], results: Sequence[Any]) -> Tensors:
        plain = [self._plain(ask, *pair) for pair in zip(items, results, strict=True)]
        return {"result": json_column(plain, as_json)}
