"""Made-up inputs, for comparing a model as it is served with its own library."""

import base64
import io
import json
from typing import Any

import numpy as np
from hub_folder import Json
from hub_tasks import SPEECH, Ask

_STORY = "The night train left Vienna late, and by morning it had crossed {} borders in the snow. "


def story(sentences: int) -> str:
    """Return a text that never repeats, so that it matters where it is cut."""
    return "".join(map(_STORY.format, range(2, sentences + 2)))


# Of many lengths, some alike enough to be padded together, and in several scripts.
SAMPLES = (
    "Yes",
    "Thanks, that worked!",
    "How do I serve a model on a machine with no network?",
    "Copy the packages across, check their signature, and start the server.",
    "The soup was cold and the waiter ignored us for an hour.",
    "A warm, funny film that never outstays its welcome.",
    "Die Straße war naß. 東京は雨です。 Ça va très bien 🙂",
    "Поезд опоздал на два часа. تأخر القطار ساعتين. ट्रेन दो घंटे देर से आई।",
    "def mean(xs): return sum(xs) / len(xs)  # 3.14, x86-64, 2024-01-31",
    "Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.",
    *map(story, (1, 2, 5, 6)),
)


def _picture() -> bytes:
    from PIL import Image

    shades = Image.linear_gradient("L"), Image.radial_gradient("L")
    Image.merge("RGB", (*shades, shades[0].rotate(90))).save(packed := io.BytesIO(), "PNG")
    return packed.getvalue()


def sample_for(task: str, pipeline: Any) -> Ask:
    """Return a request that a pipeline for this task can answer."""
    from hub_media import as_wav

    options: Json = {"candidate_labels": ["travel", "food"]} if task.startswith("zero-shot") else {}
    if task.endswith(("-to-text", "to-any")):
        fields = {"text": "What is this?", "image": base64.b64encode(_picture()).decode()}
        return Ask({"json": [json.dumps(fields).encode()]}, {"max_new_tokens": 1}, [])
    if getattr(pipeline, "image_processor", None):
        return Ask({"image": [_picture()]}, options, [])
    if task != "text-to-audio" and getattr(pipeline, "feature_extractor", None):
        rising = np.sin(np.linspace(10, 150, 32000) ** 2 / 4) / 4
        options = {"max_new_tokens": 8} if task == SPEECH else options
        return Ask({"audio": [as_wav(rising, 16000)]}, options, [])
    gap = pipeline.tokenizer.mask_token if task == "fill-mask" else ""
    return Ask({"text": [f"{gap} {text}".strip().encode() for text in SAMPLES[4:7]]}, options, [])
