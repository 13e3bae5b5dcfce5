"""A Triton backend for vLLM, with the interface of NVIDIA's.

The engine is a child process with its own Python: vLLM can then be installed apart from Triton.
"""

import json
import os
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton
import vllm_tensors
from vllm_child import EngineSpec
from vllm_dispatch import Dispatcher
from vllm_metrics import Metrics


def _is_on(config: dict[str, Any], parameter: str) -> bool:
    value = config["parameters"].get(parameter, {}).get("string_value", "")
    return value.strip().lower() in ("true", "yes", "1")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        declared = config.as_dict()
        for side, tensors, add in (
            ("input", vllm_tensors.INPUTS, config.add_input),
            ("output", vllm_tensors.OUTPUTS, config.add_output),
        ):
            names = {tensor["name"] for tensor in declared[side]}
            for tensor in tensors:
                if tensor["name"] not in names:
                    add(dict(tensor))
        config.set_max_batch_size(0)  # The engine does the batching.
        config.set_model_transaction_policy({"decoupled": True})
        return config

    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        if not triton.using_decoupled_model_transaction_policy(config):
            raise triton.TritonModelException("add model_transaction_policy { decoupled: true }.")
        is_one_gpu = arguments["model_instance_kind"] == "GPU"
        device = int(arguments["model_instance_device_id"]) if is_one_gpu else None
        directory = Path(triton.get_model_dir()).parent.resolve()
        spec = EngineSpec.read(triton.get_model_dir(), device)
        name, version = arguments["model_name"], arguments["model_version"]
        reports = _is_on(config, "REPORT_CUSTOM_METRICS") and not spec.hides_statistics
        self.dispatcher = Dispatcher(
            spec,
            name,
            version,
            Metrics(name, version) if reports else None,
            unloads_when_dead=_is_on(config, "ENABLE_VLLM_HEALTH_CHECK"),
        )
        # Left open, to show the gateway and `models gc` which copy of the model is answering.
        os.open(directory, os.O_RDONLY)

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            self.dispatcher.submit(request)

    def finalize(self) -> None:
        self.dispatcher.close()
        del self.dispatcher  # Its metrics must go while Triton can still hear of it.
