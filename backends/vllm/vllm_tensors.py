"""From a request's tensors to a message for the engine, and from the engine's output back."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

Json = dict[str, Any]

OPTIONAL_OUTPUTS = {
    "finish_reason": ("STRING", -1),
    "cumulative_logprob": ("FP32", -1),
    "logprobs": ("STRING", -1),
    "num_input_tokens": ("UINT32", 1),
    "num_output_tokens": ("UINT32", -1),
}
OPTIONAL_INPUTS = {
    "image": ("STRING", -1),
    "stream": ("BOOL", 1),
    "sampling_parameters": ("STRING", 1),
    "exclude_input_in_output": ("BOOL", 1),
    **{f"return_{name}": ("BOOL", 1) for name in OPTIONAL_OUTPUTS},
    "embedding_request": ("STRING", 1),
}
ARRAY_TYPES = {"STRING": np.object_, "FP32": np.float32, "UINT32": np.uint32}


def _declared(tensors: dict[str, tuple[str, int]], **more: bool) -> list[Json]:
    return [
        {"name": name, "data_type": f"TYPE_{kind}", "dims": [size], **more}
        for name, (kind, size) in tensors.items()
    ]


INPUTS = _declared({"text_input": ("STRING", 1)}) + _declared(OPTIONAL_INPUTS, optional=True)
OUTPUTS = _declared({"text_output": ("STRING", -1), **OPTIONAL_OUTPUTS})


class BadRequest(Exception):
    """The client is at fault."""


def _json_object(text: str, name: str) -> Json:
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{name} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadRequest(f"{name} must be a JSON object.")
    return value


def _values(tensor: Any) -> list[Any]:
    try:
        items = tensor.as_numpy().ravel().tolist()
        return [item.decode() if isinstance(item, bytes) else item for item in items]
    except UnicodeDecodeError:
        raise BadRequest(f"{tensor.name()} is not UTF-8.") from None


@dataclass
class Choice:
    """The first three hold what has not been sent yet."""

    text: str = ""
    tokens: int = 0
    logprobs: list[Json] | None = None
    cumulative_logprob: float | None = None
    finish_reason: str | None = None


@dataclass
class Exchange:
    """One request, and its answer so far."""

    message: Json
    is_stream: bool
    prefix: str
    wanted: list[str]
    choices: list[Choice] = field(default_factory=list)
    prompt_tokens: int = 0

    @classmethod
    def read(cls, request: Any) -> "Exchange":
        given = {tensor.name(): _values(tensor) for tensor in request.inputs()}
        first = {name: values[0] for name, values in given.items() if values}
        is_stream = bool(first.get("stream", False))
        excludes_input = first.get("exclude_input_in_output", is_stream)
        wanted = [name for name in OPTIONAL_OUTPUTS if first.get(f"return_{name}")]
        if "embedding_request" in first:
            message: Json = {"embed": _json_object(first["embedding_request"], "embedding_request")}
            return cls(message, False, "", wanted)
        if is_stream and not excludes_input:
            raise BadRequest("a stream cannot hold its input. Leave out exclude_input_in_output.")
        if "text_input" not in first:
            raise BadRequest("text_input has no element. Send one text.")
        try:
            sampling = first.get("sampling_parameters", request.parameters())
        except UnicodeDecodeError:
            raise BadRequest("a parameter is not UTF-8.") from None
        message = {
            "prompt": first["text_input"],
            "images": given.get("image", []),
            "sampling": _json_object(sampling, "sampling_parameters"),
        }
        return cls(message, is_stream, "" if excludes_input else first["text_input"], wanted)

    def add(self, output: Json) -> None:
        self.prompt_tokens = output["prompt_tokens"]
        self.choices += [Choice() for _ in range(output["n"] - len(self.choices))]
        for delta in output["choices"]:
            choice = self.choices[delta["index"]]
            choice.text += delta["text"]
            choice.tokens += delta["tokens"]
            if delta.get("logprobs") is not None:
                choice.logprobs = (choice.logprobs or []) + delta["logprobs"]
            choice.cumulative_logprob = delta.get("cumulative_logprob")
            choice.finish_reason = delta.get("finish_reason")

    def take_response(self) -> Any:
        choices = self.choices
        columns: dict[str, list[Any]] = {
            "text_output": [self.prefix + choice.text for choice in choices],
            "finish_reason": [str(choice.finish_reason) for choice in choices],
            "cumulative_logprob": [choice.cumulative_logprob or 0 for choice in choices],
            "logprobs": [json.dumps(choice.logprobs) for choice in choices],
            "num_input_tokens": [self.prompt_tokens],
            "num_output_tokens": [choice.tokens for choice in choices],
        }
        for choice in choices:
            choice.text, choice.tokens, choice.logprobs = "", 0, choice.logprobs and []
        tensors = []
        for name in ("text_output", *self.wanted):
            kind = OPTIONAL_OUTPUTS.get(name, ("STRING", -1))[0]
            values = [v.encode(errors="replace") if kind == "STRING" else v for v in columns[name]]
            tensors.append(triton.Tensor(name, np.array(values, ARRAY_TYPES[kind])))
        return triton.InferenceResponse(tensors)
