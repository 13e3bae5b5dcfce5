"""The request with which `run` and `check --load` try a model of each task."""

import base64
import io
import json
import wave

from triton_runtime.base.tasks import RERANKING, TASKS
from triton_runtime.base.text import Json

SENTENCE = "Ada Lovelace wrote a wonderful program in London."
QUESTION = "Who wrote the first program?"
LABELS = ["science", "sport"]


def _picture() -> str:
    """Stripes, in the simplest format that there is."""
    return base64.b64encode(b"P4 64 64 " + b"\xf0" * 512).decode()


def _silence() -> str:
    with wave.open(packed := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, 4000, 0, "NONE", ""))
        file.writeframes(b"\x80" * 2000)
    return base64.b64encode(packed.getvalue()).decode()


def _inputs(task: str, mask: str) -> dict[str, str] | None:
    takes = TASKS[task].takes
    if task == RERANKING:
        return {"query": QUESTION, "document": SENTENCE}
    if task == "image-text-to-text":
        return {takes: json.dumps({"image": _picture(), "text": ""})}
    text = SENTENCE.replace("London", mask) if task == "fill-mask" else SENTENCE
    given = {"text": text, "image": _picture(), "audio": _silence()}.get(takes)
    return {takes: given} if given else None


def example_files(task: str, mask: str) -> dict[str, bytes]:
    """There is none for a task whose input cannot be made up."""
    if (inputs := _inputs(task, mask)) is None:
        return {}
    one = {"datatype": "BYTES", "shape": [1, 1]}
    tensors = [{"name": name, **one, "data": [text]} for name, text in inputs.items()]
    request: Json = {"format": 1, "inputs": tensors}
    if task.startswith("zero-shot"):
        request["parameters"] = {"options": json.dumps({"candidate_labels": LABELS})}
    return {"example.json": f"{json.dumps(request)}\n".encode()}
