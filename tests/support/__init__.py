"""Helpers that the tests share."""

import os
import subprocess
import time
from pathlib import Path

from triton_runtime import settings
from triton_runtime.host.installation import Installation

CHECKOUT = Path(__file__).parents[2]
SAMPLES = CHECKOUT / "tests/samples"

QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def write_tree(root, files):
    """Values are text, bytes, a Path to link to, or None for a directory."""
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir(exist_ok=True)
        elif isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def snapshot(root):
    """Enough about every path under `root` to notice any rewrite."""
    statuses = {path: path.lstat() for path in root.rglob("*")}
    return {path: (status.st_ino, status.st_mtime_ns) for path, status in statuses.items()}


def user_environment(home, **variables):
    """What a user with no settings has."""
    chosen = {name: str(value) for name, value in variables.items()}
    return {"PATH": os.defpath, "HOME": str(home), **QUIET, **chosen}


def host_environment(**variables):
    """The caller's, with its mirrors and certificates, as it was before scripts/test."""
    chosen = {name: str(value) for name, value in variables.items()}
    return {**os.environ, "PATH": os.environ["HOST_PATH"], **chosen}


def run(*arguments, status=0, **options):
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=900, **options)
    assert status in (None, result.returncode), f"{arguments}\n{result.stdout}\n{result.stderr}"
    return result


def installation(root, **variables):
    """With its packages, project and cache under `root`."""
    places = {"FLOX_ENV": "env", "FLOX_ENV_PROJECT": "project", "FLOX_ENV_CACHE": "cache"}
    environment = {name: str(root / place) for name, place in places.items()} | variables
    return Installation(settings.load(settings.General, environment), root / "prefix", None)


def peak_mib(process):
    """The most memory that it has had resident."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def echo(client, model, values=(1.0, 2.0)):
    """The answer of a model with the example models' tensors."""
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1, len(values)], "data": values}
    return client.infer(model, {"inputs": [tensor]})["OUTPUT0"]["data"]


def vector_config(backend):
    return (
        f'backend: "{backend}" max_batch_size: 4 instance_group {{ kind: KIND_CPU count: 1 }}\n'
        'input { name: "INPUT0" data_type: TYPE_FP32 dims: -1 }\n'
        'output { name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }\n'
    )


def python_code(expression, imports="pass"):
    """A model.py that answers with `expression` of its input `x`."""
    return f"""
import triton_python_backend_utils as triton
{imports}

class TritonPythonModel:
    def execute(self, requests):
        inputs = [request.inputs()[0].as_numpy() for request in requests]
        outputs = [triton.Tensor("OUTPUT0", ({expression}).astype("float32")) for x in inputs]
        return [triton.InferenceResponse([output]) for output in outputs]
"""


def python_model(name, expression, imports="pass"):
    return {
        f"{name}/config.pbtxt": vector_config("python"),
        f"{name}/1/model.py": python_code(expression, imports),
    }
