"""Speech recognition: sound of any length, prompts, languages and timed segments."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from hub_folder import Folder, Json, Placement
from hub_media import read_sound
from hub_pipelines import Item, Pipeline, private_copy
from hub_segments import with_ctc_segments, with_whisper_segments
from hub_tasks import Ask

from triton_backend.batches import BadRequest

# A model with no way of its own through long sound gets it in pieces, as its memory is quadratic.
WHOLE_SECONDS, PIECE_SECONDS = 60, 30
# This is for a model that can neither do that nor have its pieces joined.
MAX_WHOLE_SECONDS = 600
# After the prompt, Whisper's decoder starts with its language, its task and two more tokens.
START_TOKENS = 4
EXTRACT = "_torch_extract_fbank_features"
# A frame reads the sound of a few frames on each side of it.
SPECTROGRAM_FRAMES, MARGIN_FRAMES = 6000, 4
# The extractor raises every value to within this of the loudest.
DYNAMIC_RANGE = 2
# As browsers and phones give it, such as en-US or pt_BR. Whisper knows no regions.
LOCALE = re.compile(r"([a-z]{2,3})[-_][a-z0-9_-]+")


def _language(given: object) -> str | None:
    """Return the language as Whisper names it, or None to have it detected."""
    name = str(given).strip().lower()
    if locale := LOCALE.fullmatch(name):
        return locale[1]
    return None if name in ("", "auto") else name


def _spectrogram_in_pieces(extract: Any, hop: int, sound: Any, *arguments: Any) -> Any:
    """Return what Whisper's extractor gives. By itself, it takes 2 GiB for an hour of sound."""
    size, margin = SPECTROGRAM_FRAMES * hop, MARGIN_FRAMES * hop
    if sound.shape[-1] <= size:
        return extract(sound, *arguments)
    pieces = []
    for start in range(0, sound.shape[-1], size):
        first = max(start - margin, 0)
        piece = extract(sound[..., first : start + size + margin], *arguments)
        pieces.append(piece[..., (start - first) // hop :][..., :SPECTROGRAM_FRAMES])
    frames = np.concatenate(pieces, -1)
    return np.maximum(frames, frames.max((-2, -1), keepdims=True) - DYNAMIC_RANGE, out=frames)


class Speech(Pipeline):
    def __init__(self, task: str, folder: Folder, placement: Placement) -> None:
        super().__init__(task, folder, placement)
        extractor = self.own.feature_extractor
        if self._is_whisper and (extract := getattr(extractor, EXTRACT, None)):
            in_pieces = partial(_spectrogram_in_pieces, extract, extractor.hop_length)
            setattr(extractor, EXTRACT, in_pieces)

    @property
    def _is_whisper(self) -> bool:
        return bool(self.own.type == "seq2seq_whisper")

    def _sound(self, ask: Ask, raw: bytes, parameters: Json) -> Item:
        extractor, given = self.own.feature_extractor, dict(parameters)
        samples = read_sound(raw, extractor.sampling_rate)
        window = getattr(extractor, "n_samples", 0)
        wants_segments = ask.option("return_segments", bool, False)
        # Whisper moves through long sound by its own timestamps.
        if 0 < window < len(samples) or wants_segments:
            unit = True if self._is_whisper else "word"
            given["return_timestamps"] = given.get("return_timestamps") or unit
        is_long = len(samples) > WHOLE_SECONDS * extractor.sampling_rate
        if is_long and self.own.type.startswith("ctc"):
            given["chunk_length_s"] = PIECE_SECONDS
        elif not window and len(samples) > MAX_WHOLE_SECONDS * extractor.sampling_rate:
            raise BadRequest(f"this model takes up to {MAX_WHOLE_SECONDS} s of audio. Split it.")
        given["return_segments"] = wants_segments
        # Whisper pads all sound to its window. For other models, padding changes the answer.
        kind = None if len(samples) <= window else len(samples)
        return Item(lambda: samples, given, len(samples), kind)

    def _prompting(self, prompt: str, most_tokens: object) -> Json:
        """Return the arguments of `generate` for a prompt. Whisper's own code keeps its end."""
        positions = self.own.model.config.max_target_positions
        ids = self.own.tokenizer.get_prompt_ids(prompt, return_tensors="pt")
        kept = [0, *range(1, len(ids))[-(positions // 2 - 1) :]]  # The first marks it as a prompt.
        room = positions - len(kept) - START_TOKENS
        wanted = most_tokens if isinstance(most_tokens, int) else room
        return {"prompt_ids": ids[kept].to(self.own.device), "max_new_tokens": min(wanted, room)}

    def _call(self, inputs: Sequence[Any], parameters: Json) -> list[Any]:
        wants_segments, prompt = parameters.pop("return_segments"), parameters.pop("prompt", None)
        generating = parameters.get("generate_kwargs", {})
        if language := _language(generating.pop("language", "")):
            generating["language"] = language
        if not self._is_whisper:
            parameters.pop("return_language", None)
        elif prompt:
            generating |= self._prompting(str(prompt), generating.get("max_new_tokens"))
            parameters["generate_kwargs"] = generating
        if not wants_segments:
            return super()._call(inputs, parameters)
        transcribe = with_whisper_segments if self._is_whisper else with_ctc_segments
        return [transcribe(private_copy(self.own), samples, parameters) for samples in inputs]

    def _plain(self, ask: Ask, item: Item, result: Any) -> Any:
        if not (ask.options.get("return_timestamps") or ask.options.get("return_language")):
            result.pop("chunks", None)
        return result | {"duration": item.size / self.own.feature_extractor.sampling_rate}
