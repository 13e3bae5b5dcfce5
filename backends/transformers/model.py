"""A Python-based Triton backend for models in Hugging Face's layout, with text or bytes in."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from hub_folder import Folder, Overflow, Placement
from hub_tasks import Ask, NotFinite, answer_all, open_task

from triton_backend.batches import BadRequest, Tensors
from triton_backend.config import ConfigError, Parameters
from triton_backend.gpu_faults import end_if_broken
from triton_backend.model import instance_of, response_of

PRECISIONS = {name: name for name in ("auto", "fp32", "int8", "bf16", "fp16")}


def _options(request: Any) -> dict[str, Any]:
    """Triton's parameters are flat, so ours come as JSON in one of them."""
    try:
        options = json.loads(json.loads(request.parameters()).get("options", "{}"))
    except (TypeError, ValueError, RecursionError):
        options = None
    if not isinstance(options, dict):
        raise BadRequest("the parameter options is not the text of a JSON object.")
    return options


def _ask(request: Any) -> Ask | BadRequest:
    inputs = {tensor.name(): tensor.as_numpy().ravel().tolist() for tensor in request.inputs()}
    try:
        return Ask(inputs, _options(request), request.requested_output_names())
    except BadRequest as refusal:
        return refusal


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        instance = instance_of(arguments)
        parameters = Parameters.of(instance.config)
        if not (task := parameters.get("task")):
            raise ConfigError("the parameter task is missing. Add the model with models add.")
        placement = Placement(
            parameters.threads("intra_op_thread_count") or instance.cores,
            parameters.choice("precision", PRECISIONS, "fp32"),
            instance.device,
            instance.give_up_gpu,
        )
        self._open = partial(open_task, task, Folder(instance.version_directory))
        self._placement, self._warn = placement, instance.warn
        self._name, self._task = arguments["model_name"], self._open(placement)

    def execute(self, requests: list[Any]) -> list[Any]:
        asks = list(map(_ask, requests))
        answers = answer_all(self._task, asks)
        if any(isinstance(answer, Overflow) for answer in answers):
            self._warn("it overflows in half precision, so it runs in fp32 from now on.")
            self._task = self._open(replace(self._placement, precision="fp32"))
            answers = answer_all(self._task, asks)
        end_if_broken(answers, self._warn)
        return [response_of(self._explained(answer)) for answer in answers]

    def _explained(self, answer: Tensors | Exception) -> Tensors | Exception:
        if not isinstance(answer, NotFinite):
            return answer
        cause = f"the model {self._name} gave NaN or infinity for this input."
        return NotFinite(f"{cause} Check its weights, and add it with --precision fp32.")
