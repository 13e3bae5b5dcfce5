"""A transcript's segments, with the measures of confidence that OpenAI's API gives for each."""

import copy
import itertools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from hub_folder import Json

from triton_backend.batches import BadRequest

# Whisper's spectrogram has 100 frames a second, and its timestamp tokens are two frames apart.
FRAMES_A_SECOND, FRAMES_A_TIMESTAMP = 100, 2


@contextmanager
def _recording(owner: Any, method: str) -> Iterator[list[Any]]:
    """Yield a list that gets each call's keywords and result. A pipeline passes on neither."""
    calls, original = [], getattr(owner, method)

    def recorded(*arguments: Any, **options: Any) -> Any:
        calls.append((options, result := original(*arguments, **options)))
        return result

    setattr(owner, method, recorded)
    try:
        yield calls
    finally:
        delattr(owner, method)


def _compression_ratio(text: str) -> float:
    raw = text.strip().encode()
    return len(raw) / len(zlib.compress(raw))


def _decoding_rules(config: Any, begin: int, device: Any) -> Any:
    """Return the filters on tokens under which Whisper generates with timestamps."""
    rules = transformers.LogitsProcessorList()
    if first := config.begin_suppress_tokens:
        rules.append(transformers.SuppressTokensAtBeginLogitsProcessor(first, begin, device))
    if config.suppress_tokens:
        rules.append(transformers.SuppressTokensLogitsProcessor(config.suppress_tokens, device))
    rules.append(transformers.WhisperTimeStampLogitsProcessor(config, begin))
    return rules


def _measure_window(pipeline: Any, features: Any, segment: Json) -> Json:
    """Score a 30 s window, given its first segment, by running its tokens through once more."""
    model, config = pipeline.model, pipeline.model.generation_config
    result, begin = segment["result"], segment["idxs"][0]
    sequence = (result["sequences"] if isinstance(result, dict) else result).tolist()
    spoken = list(itertools.takewhile(config.eos_token_id.__ne__, sequence[begin:]))
    ids = torch.tensor([sequence[: begin + len(spoken) + 1]], device=model.device)
    frames = pipeline.feature_extractor.nb_max_frames
    window = torch.nn.functional.pad(
        features[..., :frames], (0, max(frames - features.size(-1), 0))
    )
    with torch.inference_mode():
        logits = model(window, decoder_input_ids=ids[:, :-1]).logits.float()
        rules, total = _decoding_rules(config, begin, model.device), 0.0
        for step in range(begin, ids.size(1)):
            scores = rules(ids[:, :step], logits[:, step - 1])
            # Beam search may take a token that a rule would now just forbid, by rounding.
            if not scores[0, ids[0, step]].isfinite():
                scores = logits[:, step - 1]
            total += float(scores.log_softmax(-1)[0, ids[0, step]])
    at_start = logits[0, sequence.index(config.decoder_start_token_id)].softmax(-1)
    words = [token for token in spoken if token < config.eos_token_id]
    return {
        "avg_logprob": total / (len(spoken) + 1),
        "compression_ratio": _compression_ratio(pipeline.tokenizer.decode(words)),
        "no_speech_prob": float(at_start[config.no_timestamps_token_id - 1]),
    }


def _windows(segments: list[Json]) -> list[list[Json]]:
    """Group the segments by window. The first of each comes straight after the decoder's prompt."""
    windows: list[list[Json]] = []
    for segment in segments:
        if segment["idxs"][0] == segments[0]["idxs"][0]:
            windows.append([])
        windows[-1].append(segment)
    return windows


def _segments_in(
    pipeline: Any, window: list[Json], features: Any, duration: float
) -> Iterator[Json]:
    """Yield each segment of one window that has words, with the window's measures."""
    config = pipeline.model.generation_config

    def is_time(token: int) -> bool:
        return bool(token > config.no_timestamps_token_id)

    def frame_of(token: int) -> int:
        return int(FRAMES_A_TIMESTAMP * (token - config.no_timestamps_token_id - 1))

    generated = [token for segment in window for token in segment["tokens"].tolist()]
    seek = round(float(window[0]["start"]) * FRAMES_A_SECOND)
    # transformers starts a window's only segment at the window, and any other at its timestamp.
    if any(is_time(a) and is_time(b) for a, b in itertools.pairwise(generated)):
        seek -= frame_of(generated[0])
    measures = _measure_window(pipeline, features[..., seek:], window[0])
    for segment in window:
        tokens = segment["tokens"].tolist()
        if not (words := [token for token in tokens if token < config.eos_token_id]):
            continue
        if all(map(is_time, tokens[-2:])):  # The last would have opened another segment.
            tokens.pop()
        start = (seek + frame_of(tokens[0])) / FRAMES_A_SECOND
        end = min(seek / FRAMES_A_SECOND + pipeline.feature_extractor.chunk_length, duration)
        if is_time(tokens[-1]):
            end = (seek + frame_of(tokens[-1])) / FRAMES_A_SECOND
        said = {"text": pipeline.tokenizer.decode(words), "tokens": tokens}
        yield {"seek": seek, "start": start, "end": end} | said | measures


def with_whisper_segments(pipeline: Any, samples: Any, parameters: Json) -> Json:
    """Transcribe, and add `segments` as Whisper's own code defines them."""
    given = copy.deepcopy(parameters)
    generating = given.setdefault("generate_kwargs", {})
    temperature = float(generating.get("temperature", 0))
    generating["return_segments"] = True
    with _recording(pipeline.model, "generate") as calls:
        result = pipeline(samples, **given)
    ((options, generated),) = calls
    duration = len(samples) / pipeline.feature_extractor.sampling_rate
    segments = [
        segment | {"temperature": temperature}
        for window in _windows(generated["segments"][0])
        for segment in _segments_in(pipeline, window, options["input_features"], duration)
    ]
    return dict(result) | {"segments": segments}


def with_ctc_segments(pipeline: Any, samples: Any, parameters: Json) -> Json:
    """Transcribe with a model that labels each frame, and add a segment for each word."""
    if pipeline.type != "ctc":
        raise BadRequest("this model gives no segments. Ask for the text alone.")
    frames: list[Any] = []
    blank, original = pipeline.tokenizer.pad_token_id, pipeline._forward

    def forward(inputs: Json, **options: Any) -> Any:
        with _recording(pipeline.model, "forward") as calls:
            outputs = original(inputs, **options)
        scores = calls[0][1].logits[0].float().log_softmax(-1)
        # The pieces of long sound overlap, and the pipeline keeps only the middle of each.
        total, left, right = outputs.get("stride") or (len(scores), 0, 0)
        frames.append(
            torch.stack([scores.max(-1).values, scores[:, blank]], 1)[left : total - right]
        )
        return outputs

    pipeline._forward = forward
    try:
        result = pipeline(samples, **copy.deepcopy(parameters))
    finally:
        del pipeline._forward
    scores, segments = torch.cat(frames), []
    rate = pipeline.feature_extractor.sampling_rate / pipeline.model.config.inputs_to_logits_ratio
    for word in result["chunks"]:
        (start, end), text = word["timestamp"], word["text"]
        best, silent = scores[round(start * rate) : round(end * rate)].T
        said = {"text": text, "tokens": pipeline.tokenizer(text)["input_ids"], "temperature": 0.0}
        measures = {"avg_logprob": float(best.mean()), "no_speech_prob": float(silent.sum().exp())}
        measures["compression_ratio"] = _compression_ratio(text)
        segments.append({"seek": 0, "start": start, "end": end} | said | measures)
    return dict(result) | {"segments": segments}
