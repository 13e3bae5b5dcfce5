"""A Python-based Triton backend for ONNX models. Triton starts one for each model instance."""

from typing import Any

import onnx_imports  # noqa: F401

# isort: split
import onnx_lengths
import triton_python_backend_utils as triton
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
        onnx_lengths.mark_for_triton(config)
        return model

    def load(self, instance: Instance) -> Engine:
        session = open_session(instance)
        onnx_lengths.unmark(instance.config, session.graph)
        require_fit(instance.config, session.graph)
        return Engine(
            lambda names, feed: session.runtime.run(names, feed, session.run_options),
            scalars(instance.config, session.graph),
            session.graph.defaults.keys(),
            client_faults=(InvalidArgument,),
            checks_joined_runs=session.checks_joined_runs,
            run_resident=session.run_resident,
            runs_in_pairs=session.runs_in_pairs,
        )
