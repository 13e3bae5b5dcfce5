"""What `run` prints once its models answer."""

import base64
import json
import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import SPEECH
from triton_runtime.client.http import authority
from triton_runtime.gateway.samples import Sample
from triton_runtime.host import processes, stubs
from triton_runtime.repository.backends import label, transformers
from triton_runtime.repository.example_file import has_example
from triton_runtime.repository.model import Model
from triton_runtime.server.foreground import Ready
from triton_runtime.server.supervisor.server import ServerProcess
from triton_runtime.settings import Listening
from triton_runtime.tryout import examples

log = logging.getLogger(__name__)

ENGINES = {
    **dict.fromkeys(("onnx", "onnxruntime"), "ONNX Runtime"),
    "pytorch": "PyTorch",
    "vllm": "vLLM",
    "python": "Python",
}
SAMPLE_FILES = {"image": "sample.pbm", "audio": "sample.wav"}
MOST_REQUESTS = 8


def _engine(model: Model) -> str:
    name = label(model)
    if name == transformers.NAME and model.served:
        has_graph = (model.path / str(model.served[-1]) / transformers.GRAPH).exists()
        name = "onnxruntime" if has_graph else "pytorch"
    precision = re.sub("auto|fp32", "", model.parameter("precision") or "")
    return ", ".join(filter(None, (ENGINES.get(name, name), precision)))


def _device(model: Model, server: ServerProcess) -> str:
    """Triton may give a GPU to an engine that cannot use it, so its process has the last word."""
    if model.steps:
        return "-"
    version = str(model.served[-1])
    if own := stubs.serving(stubs.stubs_of(server.process), model.name, version):
        members = (member for stub in own for member in processes.tree(stub.process))
        if not any("/dev/nvidia-uvm" in processes.open_links(member) for member in members):
            return "CPU"
    groups = server.client.config(model.name, version).get("instance_group", ())
    gpus = sorted({gpu for group in groups for gpu in group.get("gpus", ())})
    is_on_cpu = all(group.get("kind") == "KIND_CPU" for group in groups)
    return "CPU" if is_on_cpu else f"GPU {','.join(map(str, gpus))}".rstrip()


def _key_for_shell(listening: Listening) -> str | None:
    """What finds the key, which must not be in a log."""
    if listening.openai_key:
        return "$TRITON_OPENAI_API_KEY"
    file = listening.openai_key_file
    return f"$(grep -om1 '^[^#[:space:]]\\S*' {shlex.quote(str(file))})" if file else None


class Greeting:
    def __init__(self, ready: Ready) -> None:
        self.gateway, self.server, self.models = ready.gateway, ready.server, ready.models
        self.directory, self.key = ready.deployment.state, _key_for_shell(ready.listening)
        self.ports, self.loaded = ready.deployment.ports, ready.loaded

    def _request(self, model: Model) -> list[str]:
        sample = Sample(**self.gateway.call(f"/dashboard/samples/{model.name}"))
        url, body = self.gateway.url(sample.route), sample.body
        if sample.task is None or body is None:
            return examples.curl_arguments(self.gateway, model.name, examples.if_short(body))
        if sample.takes in SAMPLE_FILES and "parameters" not in body:
            with suppress(TypeError, ValueError):  # The example may be a user's own.
                content = base64.b64decode(body["inputs"])
                (file := self.directory / SAMPLE_FILES[sample.takes]).write_bytes(content)
                if sample.task != SPEECH:
                    return [url, "--data-binary", f"@{file}"]
                form = ["-F", f"model={model.name}", "-F", f"file=@{file}"]
                return [self.gateway.url("/v1/audio/transcriptions"), *form]
        return [url, "-d", json.dumps(body)]

    def _curl(self, model: Model) -> str:
        trust = ["--cacert", str(file)] if (file := self.gateway.certificate) else []
        words = shlex.join(["curl", *trust, *self._request(model)])
        return f'{words} -H "Authorization: Bearer {self.key}"' if self.key else words

    def _try(self, model: Model) -> None:
        """Only with its own example, since a made-up request might do anything. It may be the
        example that is at fault, so the model is served regardless.
        """
        is_streaming = model.config.model_transaction_policy.decoupled
        if has_example(model.path) and not is_streaming:
            try:
                examples.try_model(self.gateway, model)
            except Error as error:
                log.warning("%s", error)

    def _place(self, model: Model) -> str:
        return _device(model, self.server) if model.name in self.loaded else "on demand"

    def lines(self) -> Iterator[str]:
        models = self.models
        for model in (model for model in models if model.name in self.loaded):
            self._try(model)
        tasks = {one["id"]: one["task"] for one in self.gateway.call("/v1/models")["data"]}
        rows = [
            (one.name, tasks.get(one.name) or "tensors", _engine(one), self._place(one))
            for one in models
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        places = self.gateway.url()
        for endpoint in (one for one in self.ports if one.protocol == "grpc"):
            places += f", and gRPC at {authority(endpoint.host, endpoint.port)}"
        yield f"Serving at {places}\n"
        for row in rows:
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
        steps = {step for model in models for step in model.step_names}
        shown = [model for model in models if model.name not in steps][:MOST_REQUESTS]
        yield "\nTry:"
        yield from (f"  {self._curl(model)}" for model in shown)
