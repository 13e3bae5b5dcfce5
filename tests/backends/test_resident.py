"""IO binding and DLPack between Triton and ONNX Runtime, with the CPU in a GPU's place."""

import pytest

from support import CHECKOUT, echo, vector_config
from support.hosts import Host
from triton_runtime.base.errors import Error

RESIDENT = 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }'
CODE = f"""
from functools import partial
import onnxruntime
from onnx_resident import run_bound
from triton_backend import batches, model

class TritonPythonModel(model.EngineModel):
    def load(self, instance):
        session = onnxruntime.InferenceSession("{CHECKOUT}/models/onnx_identity/1/model.onnx")
        return batches.Engine(None, run_resident=partial(run_bound, session, None, ("cpu", 0)))
"""


def test_a_bound_run_answers_again_and_again_and_a_fault_is_only_its_requests(triton_env, tmp_path):
    backend = triton_env / "backends/onnxruntime"
    files = {
        "m/config.pbtxt": vector_config("python") + RESIDENT,
        "m/1/model.py": CODE,
        "m/python-path.txt": f"{backend}\n{(backend / 'python-path.txt').read_text()}",
    }
    wrong = {
        name.replace("m/", "wrong/", 1): text.replace("FP32", "INT32")
        for name, text in files.items()
    }
    with Host(triton_env, tmp_path) as host:
        host.add(files, wrong)
        host.serve()
        assert [echo(host.client, "m", [n, 2.5]) for n in range(50)] == [
            [n, 2.5] for n in range(50)
        ]
        integers = {"name": "INPUT0", "datatype": "INT32", "shape": [1, 1], "data": [1]}
        for _ in range(2):
            with pytest.raises(Error, match="int32"):
                host.client.infer("wrong", {"inputs": [integers]})
