"""A Python-based Triton backend for ONNX models. Triton starts one for each model instance."""

import json
import os
from typing import Any

import triton_python_backend_utils as triton

# It must be set before onnxruntime is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from onnx_batches import BadRequest, Request, Runner, Tensors
from onnx_bfloat16 import bits_of, capsule_of
from onnx_host import server_options
from onnx_session import Instance, open_for_reading, open_session
from onnx_signature import Signature, bfloat16_names, completion, require_fit, states
from onnx_state import States, Step


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model: Any) -> Any:
        config = model.as_dict()
        if not (config["input"] and config["output"]):
            graph = Signature.of(open_for_reading(triton.get_model_dir(), config))
            config.update(completion(config, graph, server_options()))
        return model

    def initialize(self, arguments: dict[str, str]) -> None:
        def warn(line: str) -> None:
            triton.Logger.log_warn(f"{arguments['model_name']}: {line}")

        config = json.loads(arguments["model_config"])
        is_on_gpu = arguments["model_instance_kind"] == "GPU"
        device = int(arguments["model_instance_device_id"]) if is_on_gpu else None
        session = open_session(Instance(triton.get_model_dir(), config, device, warn))
        require_fit(config, graph := session.graph)
        self.bfloat16 = bfloat16_names(graph.inputs | graph.defaults | graph.outputs)
        self.runner = Runner(session, config, warn)
        self.states = States(self.runner, config) if states(config) else None

    def _array(self, tensor: Any) -> Any:
        return bits_of(tensor) if tensor.name() in self.bfloat16 else tensor.as_numpy()

    def _request(self, request: Any) -> Request:
        inputs = {tensor.name(): self._array(tensor) for tensor in request.inputs()}
        return Request(inputs, request.requested_output_names())

    def _tensor(self, name: str, array: Any) -> Any:
        if name in self.bfloat16:
            return triton.Tensor.from_dlpack(name, capsule_of(array))
        return triton.Tensor(name, array)

    def _response(self, answer: Tensors | Exception) -> Any:
        if not isinstance(answer, Exception):
            return triton.InferenceResponse([self._tensor(*output) for output in answer.items()])
        errors = triton.TritonError
        code = errors.INVALID_ARG if isinstance(answer, BadRequest) else errors.INTERNAL
        return triton.InferenceResponse(error=errors(str(answer), code))

    def execute(self, requests: list[Any]) -> list[Any]:
        asked = list(map(self._request, requests))
        if self.states is None:
            return list(map(self._response, self.runner.answer(asked)))
        steps = [Step(request.correlation_id(), request.flags()) for request in requests]
        return list(map(self._response, self.states.answer(asked, steps)))
