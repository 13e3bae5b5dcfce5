"""The class that Triton calls. A backend subclasses it, and says how to load an engine."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import triton_python_backend_utils as triton

from triton_backend import resident
from triton_backend.batches import BadRequest, Engine, Request, Runner, Tensors
from triton_backend.bfloat16 import bits_of, capsule_of
from triton_backend.config import data_types, states
from triton_backend.gpu_faults import end_if_broken
from triton_backend.instance import Instance
from triton_backend.state import States, Step


def instance_of(arguments: dict[str, str]) -> Instance:
    """From what Triton gives to `initialize`."""

    def warn(line: str) -> None:
        triton.Logger.log_warn(f"{arguments['model_name']}: {line}")

    config, kind = json.loads(arguments["model_config"]), arguments["model_instance_kind"]
    device = int(arguments["model_instance_device_id"]) if kind == "GPU" else None
    return Instance(triton.get_model_dir(), config, device, warn, kind)


def response_of(answer: Tensors | Exception, tensor: Callable[..., Any] | None = None) -> Any:
    tensor = tensor or triton.Tensor  # Which is not there yet when a module is imported.
    if not isinstance(answer, Exception):
        return triton.InferenceResponse([tensor(*output) for output in answer.items()])
    errors = triton.TritonError
    code = errors.INVALID_ARG if isinstance(answer, BadRequest) else errors.INTERNAL
    return triton.InferenceResponse(error=errors(str(answer), code))


class EngineModel(ABC):
    @abstractmethod
    def load(self, instance: Instance) -> Engine:
        """Raises ConfigError."""

    def initialize(self, arguments: dict[str, str]) -> None:
        instance = instance_of(arguments)
        engine, config = self.load(instance), instance.config
        types = data_types(config, "input") | data_types(config, "output")
        self._bfloat16 = {name for name in types if types[name] == "TYPE_BF16"}
        self._runner = Runner(engine, config, instance.warn)
        self._states = States(self._runner, config) if states(config) else None
        self._is_decoupled = triton.using_decoupled_model_transaction_policy(config)
        self._instance, self._engine = instance, engine
        self._is_resident = resident.is_wanted(config)
        cause = resident.obstacle(config, bool(engine.scalars)) if engine.run_resident else "no GPU"
        if self._is_resident and cause:
            self._is_resident = False
            effect = "it refuses an input that is on a GPU"
            instance.warn(f"with {cause}, {effect}. Remove the parameter {resident.PARAMETER}.")

    def _array(self, tensor: Any) -> Any:
        return bits_of(tensor) if tensor.name() in self._bfloat16 else tensor.as_numpy()

    def _request(self, request: Any) -> Request:
        inputs = {tensor.name(): self._array(tensor) for tensor in request.inputs()}
        return Request(inputs, request.requested_output_names())

    def _tensor(self, name: str, array: Any) -> Any:
        if self._is_resident:
            return triton.Tensor.from_dlpack(name, array)
        if name in self._bfloat16:
            return triton.Tensor.from_dlpack(name, capsule_of(array))
        return triton.Tensor(name, array)

    def _answer_resident(self, request: Any) -> Tensors | Exception:
        """Alone, since joining would copy what is kept on the GPU to save a copy."""
        assert self._engine.run_resident
        outputs = self._instance.config["output"]
        names = request.requested_output_names() or [declared["name"] for declared in outputs]
        try:
            feed = {tensor.name(): tensor for tensor in request.inputs()}
            return dict(zip(names, self._engine.run_resident(list(names), feed), strict=True))
        except Exception as error:
            return self._engine.blame(error)

    def _answers(self, requests: list[Any]) -> Sequence[Tensors | Exception]:
        if self._is_resident:
            return list(map(self._answer_resident, requests))
        asked = list(map(self._request, requests))
        if self._states is None:
            return self._runner.answer(asked)
        steps = [Step(request.correlation_id(), request.flags()) for request in requests]
        return self._states.answer(asked, steps)

    def execute(self, requests: list[Any]) -> list[Any] | None:
        answers = self._answers(requests)
        end_if_broken(answers, self._instance.warn)
        responses = [response_of(answer, self._tensor) for answer in answers]
        if not self._is_decoupled:
            return responses
        for request, response in zip(requests, responses, strict=True):
            request.get_response_sender().send(
                response, triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            )
        # Triton counts what was sent this way as failed only when the whole call raises.
        if all(isinstance(answer, Exception) for answer in answers):
            raise triton.TritonModelException(str(answers[0]))
        return None
