"""A Python-based Triton backend for ONNX models. Triton starts one for each model instance."""

import os
from typing import Any

import triton_python_backend_utils as triton

# It must be set before onnxruntime is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from onnx_session import open_for_reading, open_session
from onnx_signature import Signature, completion, require_fit, scalars
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from triton_backend.batches import Engine
from triton_backend.host import server_options
from triton_backend.instance import Instance
from triton_backend.model import EngineModel


class TritonPythonModel(EngineModel):
    @staticmethod
    def auto_complete_config(model: Any) -> Any:
        config = model.as_dict()
        if not (config["input"] and config["output"]):
            graph = Signature.of(open_for_reading(Instance(triton.get_model_dir(), config)))
            config.update(completion(config, graph, server_options("onnxruntime")))
        return model

    def load(self, instance: Instance) -> Engine:
        session = open_session(instance)
        require_fit(instance.config, session.graph)
        return Engine(
            lambda names, feed: session.runtime.run(names, feed, session.run_options),
            scalars(instance.config, session.graph),
            session.graph.defaults.keys(),
            client_faults=(InvalidArgument,),
            checks_joined_runs=session.checks_joined_runs,
            run_resident=session.run_resident,
        )
