"""What of a request may reach a pipeline.

Pipelines take any keyword, and some of those open files, fetch URLs, start workers or run code from
the Hub. So only what is listed here is passed on, and each input is built afresh from known fields.
"""

import json
from collections.abc import Callable
from typing import Any

from hub_engine import require_readable
from hub_folder import Json
from hub_media import read_image, read_sound
from hub_tasks import ENTITIES, SPEECH, TRUNCATE, TRUNCATION_OPTIONS, Ask

from triton_backend.batches import BadRequest

MAX_LABELS, MAX_LABEL_CHARACTERS, MAX_FRAMES = 256, 2**10, 2**10
FILE_FIELDS = ("audio", "image", "images")
# The most that each may be, where a larger one would take the host's memory or time.
GENERATING = {"max_new_tokens": 8192, "min_new_tokens": 8192, "num_beams": 16, "top_k": 2**31}
GENERATING |= dict.fromkeys(("do_sample", "repetition_penalty", "temperature", "top_p"), 100)
RANKING = ("function_to_apply", "top_k")
LABELLING = ("candidate_labels", "hypothesis_template")
PARAMETERS = {
    "any-to-any": (*GENERATING, "return_full_text"),
    "audio-classification": (*RANKING, *TRUNCATE),
    SPEECH: (
        *(*GENERATING, "language", "prompt", "return_language", "return_segments"),
        *("return_timestamps", "task"),
    ),
    "document-question-answering": (
        *("doc_stride", "handle_impossible_answer", "max_answer_len", "max_question_len"),
        *("max_seq_len", "top_k", "word_boxes"),
    ),
    "feature-extraction": TRUNCATION_OPTIONS,
    "fill-mask": ("targets", "top_k", *TRUNCATION_OPTIONS),
    "image-classification": RANKING,
    "image-feature-extraction": ("pool",),
    "image-segmentation": ("mask_threshold", "overlap_mask_area_threshold", "subtask", "threshold"),
    "image-text-to-text": (*GENERATING, "return_full_text"),
    "keypoint-matching": ("threshold",),
    "mask-generation": ("mask_threshold", "pred_iou_thresh", "stability_score_thresh"),
    "object-detection": ("threshold",),
    "table-question-answering": ("padding", "sequential", "truncation"),
    "text-to-audio": tuple(GENERATING),
    ENTITIES: ("aggregation_strategy", "ignore_labels", "stride"),
    "video-classification": (*RANKING, "num_frames"),
    "zero-shot-audio-classification": (*LABELLING, *TRUNCATE),
    "zero-shot-classification": (*LABELLING, "multi_label", *TRUNCATION_OPTIONS),
    "zero-shot-image-classification": LABELLING,
    "zero-shot-object-detection": ("candidate_labels", "threshold", "top_k"),
}


def _check_labels(options: Json) -> None:
    labels = options.get("candidate_labels")
    are_texts = isinstance(labels, list) and all(isinstance(one, str) and one for one in labels)
    if not (labels and are_texts and len(labels) <= MAX_LABELS):
        raise BadRequest(f"the parameter candidate_labels must be from 1 to {MAX_LABELS} texts.")
    # It goes to str.format, where a width could ask for gigabytes.
    template = str(options.get("hypothesis_template", "{}"))
    if not template.count("{}") == template.count("{") == 1:
        raise BadRequest("the parameter hypothesis_template must have one {} and no other brace.")
    if len(template) + max(map(len, labels)) > MAX_LABEL_CHARACTERS:
        cause = f"a label, with its template, is over {MAX_LABEL_CHARACTERS} characters."
        raise BadRequest(f"{cause} Shorten it.")


def _require_translator(pipeline: Any) -> None:
    """Refuse a model that would give its transcript in place of a translation into English."""
    # Only Whisper has this setting. Where it is false, the transcript is already in English.
    config = getattr(pipeline.model, "generation_config", None)
    if getattr(config, "is_multilingual", None) is None:
        raise BadRequest(
            "this model cannot be asked to translate. Ask for a transcription, or use Whisper."
        )


def _for_generate(options: Json, pipeline: Any) -> Json:
    """Takes them out of `options`."""
    taken = {
        name: options.pop(name) for name in (*GENERATING, "language", "task") if name in options
    }
    for name in taken.keys() & GENERATING:
        if not (isinstance(taken[name], int | float) and 0 <= taken[name] <= GENERATING[name]):
            raise BadRequest(f"the parameter {name} must be a number from 0 to {GENERATING[name]}.")
    if not getattr(pipeline.model.generation_config, "is_multilingual", False):
        # Clients name the language whatever the model, and one with a single language refuses it.
        taken = {name: value for name, value in taken.items() if name in GENERATING}
    return taken


def parameters_of(task: str, ask: Ask, pipeline: Any) -> Json:
    known = PARAMETERS.get(task, ())
    ask.require_among((*known, "truncate"))  # Clients send that one whatever the task.
    # We see to truncation ourselves, except that the table pipeline has its own `truncation`.
    ours = TRUNCATION_OPTIONS if "truncate" in known else ("truncate",)
    given = ask.options.items()
    options = {name: value for name, value in given if value is not None and name not in ours}
    if "candidate_labels" in known:
        _check_labels(options)
    if ask.option("num_frames", int, 0) > MAX_FRAMES:
        raise BadRequest(f"the parameter num_frames must be a number from 1 to {MAX_FRAMES}.")
    if options.get("task") == "translate":
        _require_translator(pipeline)
    if "num_beams" not in known:
        return options
    if not pipeline.model.can_generate():
        # A model that only aligns letters with sound can time its words, and nothing more.
        timestamps = options.get("return_timestamps")
        unit = "word" if timestamps is True else timestamps
        return {"return_timestamps": unit} if unit else {}
    generating = _for_generate(options, pipeline)
    return options | ({"generate_kwargs": generating} if generating else {})


def _fields(text: str, required: Json, optional: Json | None = None) -> Json:
    """Both give the type of each field."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        given = None
    types = required | (optional or {})
    fits = isinstance(given, dict) and required.keys() <= given.keys() <= types.keys()
    if not (fits and all(isinstance(value, types[name]) for name, value in given.items())):
        rest = f", and may have {', '.join(optional)}" if optional else ""
        raise BadRequest(f"the input must be a JSON object that has {', '.join(required)}{rest}.")
    require_readable(sum(len(str(given[name])) for name in given if name not in FILE_FIELDS))
    return dict(given)


def _image(text: object) -> Any:
    return read_image(str(text).encode(errors="replace"))


def _document(_pipeline: Any, text: str) -> Json:
    fields = _fields(text, {"image": str, "question": str})
    return fields | {"image": _image(fields["image"])}


def _prompt(pipeline: Any, text: str) -> Any:
    """A chat of one turn for a model that has a template."""
    takes_sound = pipeline.task == "any-to-any"
    fields = _fields(text, {"text": str}, {"image": str} | ({"audio": str} if takes_sound else {}))
    parts = {"image": _image(fields["image"])} if "image" in fields else {}
    if "audio" in fields:
        rate = pipeline.processor.feature_extractor.sampling_rate
        parts["audio"] = read_sound(fields["audio"].encode(errors="replace"), rate)
    parts["text"] = fields["text"]
    if getattr(pipeline.processor, "chat_template", None):
        return [{"role": "user", "content": [{"type": k, k: part} for k, part in parts.items()]}]
    return {"images" if name == "image" else name: part for name, part in parts.items()}


STRUCTURED: dict[str, Callable[[Any, str], Any]] = {
    "any-to-any": _prompt,
    "decision": lambda _, text: _fields(text, {"state": object, "questions": dict}),
    "document-question-answering": _document,
    "image-text-to-text": _prompt,
    "keypoint-matching": lambda _, text: list(
        map(_image, _fields(text, {"images": list})["images"][:2])
    ),
    "table-question-answering": lambda _, text: _fields(text, {"query": str, "table": dict}),
}
