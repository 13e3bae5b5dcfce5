"""Small repositories, and the two judges of them: our rules and the real Triton."""

import base64
import json
import os
import queue
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import onnx
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from support import user_environment, wait_for
from triton_dev.ports import reserve_ports
from triton_runtime.base.process import Command
from triton_runtime.client.http import Client
from triton_runtime.repository.check import report
from triton_runtime.repository.target import Target

STOCK = Target(backends={"python": True, "onnxruntime": False})
ANY_SIZE = 2

# Answers any config with zeros.
ZEROS = f"""
import json
import numpy as np
import triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, arguments):
        self.config = json.loads(arguments["model_config"])

    def zeros(self, output):
        dims = output["reshape"]["shape"] if output.get("reshape") else output["dims"]
        shape = [1] if self.config["max_batch_size"] else []
        shape += [{ANY_SIZE} if size < 0 else size for size in dims]
        kind = triton.triton_string_to_numpy(output["data_type"])
        return triton.Tensor(output["name"], np.full(shape, b"" if kind is np.object_ else 0, kind))

    def execute(self, requests):
        outputs = {{output["name"]: output for output in self.config["output"]}}.values()
        answers = [triton.InferenceResponse(list(map(self.zeros, outputs))) for _ in requests]
        if not triton.using_decoupled_model_transaction_policy(self.config):
            return answers
        for request, answer in zip(requests, answers):
            request.get_response_sender().send(answer, triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def tensor(side, name, dims="4", data_type="FP32", more=""):
    return f'{side} {{ name: "{name}" data_type: TYPE_{data_type} dims: [{dims}] {more} }}\n'


def graph(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')


def zeros_model(name, config):
    return {f"{name}/config.pbtxt": config, f"{name}/1/model.py": ZEROS}


def step(model, inputs, outputs, version="model_version: -1"):
    maps = [
        f'{side}_map {{ key: "{key}" value: "{value}" }}'
        for side, mapping in (("input", inputs), ("output", outputs))
        for key, value in mapping.items()
    ]
    return "\n  ".join([f'step {{ model_name: "{model}" {version}', *maps]) + "\n}\n"


def ensemble(name, header, *steps):
    config = f'platform: "ensemble"\n{header}\nensemble_scheduling {{\n{"".join(steps)}}}\n'
    return {f"{name}/config.pbtxt": config, f"{name}/1": None}


def judge(path, model=None, target=STOCK):
    """Whether the check passes, and what it prints."""
    repository = report.check(path, target, model)
    return report.passes(repository), "\n".join(report.as_text(repository))


class Oracle:
    """The real server, asked to load one model at a time and to answer one request."""

    def __init__(self, triton_env, root):
        self.repository = root / "models"
        self.repository.mkdir()
        self._triton_env, self._root, self._running = triton_env, root, None

    def _start(self):
        http, port = reserve_ports(2)
        self._region = f"oracle_{os.urandom(4).hex()}_"
        arguments = [
            self._triton_env / "bin/tritonserver",
            f"--model-repository={self.repository}",
            f"--backend-directory={self._triton_env}/backends",
            f"--backend-config=python,shm-region-prefix-name={self._region}",
            *("--model-control-mode=explicit", "--allow-metrics=false"),
            *(f"--http-port={http}", "--http-address=127.0.0.1"),
            *(f"--grpc-port={port}", "--grpc-address=127.0.0.1"),
        ]
        self._running = ExitStack()
        log = self._running.enter_context((self._root / "server.log").open("ab"))
        command = Command(arguments, user_environment(self._root))
        self._process = self._running.enter_context(command.running(log))
        wait_for(Client("127.0.0.1", http).is_ready)
        self._client = self._running.enter_context(grpc.InferenceServerClient(f"127.0.0.1:{port}"))

    def stop(self):
        """By force, since a model that never answers also never unloads."""
        if self._running:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._running.close()
            self._running = None
            for region in Path("/dev/shm").glob(f"{self._region}*"):
                region.unlink()

    def _request(self, name, batches):
        inputs = {}
        for found in self._client.get_model_metadata(name).inputs:
            shape = [ANY_SIZE if size < 0 else size for size in found.shape]
            shape = [1, *shape[1:]] if batches else shape
            kind = triton_to_np_dtype(found.datatype)
            array = np.full(shape, b"" if kind is np.object_ else 0, kind)
            inputs[found.name] = grpc.InferInput(found.name, shape, found.datatype)
            inputs[found.name].set_data_from_numpy(array)
        return list(inputs.values())

    def _ask(self, name):
        config, replies = self._client.get_model_config(name).config, queue.Queue()
        if not (config.input or config.output):
            return "it has no tensors"
        sequence = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}
        self._client.start_stream(lambda result, error: replies.put(error))
        try:
            request = self._request(name, config.max_batch_size > 0)
            self._client.async_stream_infer(name, request, **sequence)
            return replies.get(timeout=10)
        finally:
            self._client.stop_stream(cancel_requests=True)

    def verdict(self, name):
        """`answers`, `loads` or `refuses`, and the server's reason."""
        if self._running is None:
            self._start()
        try:
            self._client.load_model(name, client_timeout=40)
        except InferenceServerException as error:
            if error.status() in ("StatusCode.DEADLINE_EXCEEDED", "StatusCode.UNAVAILABLE"):
                self.stop()
            return "refuses", str(error)
        try:
            error = self._ask(name)
            self._client.unload_model(name, unload_dependents=True)
        except (queue.Empty, InferenceServerException) as failure:
            self.stop()
            error = repr(failure)
        return ("loads", str(error)) if error else ("answers", "")


def check_load(prefix, repository, home, *options, under=(), **variables):
    """What `check --load` says of each model, as text that starts with its state."""
    command = (*under, prefix / "bin/triton-runtime", "check", "--load", "--json", *options)
    environment = user_environment(home, **variables)
    result = subprocess.run([*command, repository], env=environment, capture_output=True, text=True)
    assert result.stdout, result.stderr
    found = json.loads(result.stdout)
    assert found["ok"] == (result.returncode == 0)
    said = {
        one["model"]: "\n".join([f"{one['state']} {one['detail']}", *one["traceback"]])
        for one in found["loads"]
    }
    for finding in found["findings"]:
        said[finding["model"]] += f"\n{finding['severity']}: {finding['cause']} {finding['fix']}"
    return said


def unanswered(said):
    return {name: text for name, text in said.items() if not text.startswith("answered")}


def recorded_files(case):
    def content(recorded):
        if isinstance(recorded, str):
            return recorded
        if "base64" in recorded:
            return base64.b64decode(recorded["base64"])
        return Path(recorded["symlink"]) if "symlink" in recorded else None

    return {name: content(file) for name, file in case["files"].items()}
