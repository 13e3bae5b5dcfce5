"""What `run` prints once its models answer."""

import base64
import json
import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import EMBEDDING, GENERATION, RERANKING, SPEECH, TASKS
from triton_runtime.base.text import Json
from triton_runtime.client.models import ModelClient
from triton_runtime.client.tensors import flat
from triton_runtime.host import processes, stubs
from triton_runtime.repository.backends import label, transformers
from triton_runtime.repository.model import Model
from triton_runtime.running.service import Ready
from triton_runtime.serving.supervisor.server import ServerProcess
from triton_runtime.settings import Listening
from triton_runtime.tryout import examples
from triton_runtime.tryout.example_file import ExampleRequest, has_example, read_example

log = logging.getLogger(__name__)

ENGINES = {
    **dict.fromkeys(("onnx", "onnxruntime"), "ONNX Runtime"),
    "pytorch": "PyTorch",
    "vllm": "vLLM",
    "python": "Python",
}
SAMPLE_FILES = {"image": "sample.pbm", "audio": "sample.wav"}
MOST_REQUESTS = 8
DOCUMENTS = ["Paris is in France.", "Cats sleep a lot."]
BODIES: dict[str, tuple[str, Json]] = {
    EMBEDDING: ("/v1/embeddings", {"input": "hello"}),
    RERANKING: ("/v1/rerank", {"query": "Where is Paris?", "documents": DOCUMENTS}),
    GENERATION: ("/v1/completions", {"prompt": "The capital of France is", "max_tokens": 16}),
}


def _engine(model: Model) -> str:
    name = label(model)
    if name == transformers.NAME:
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


def _example_of(model: Model) -> ExampleRequest | None:
    """None if it is absent, broken or no request."""
    with suppress(Error):
        if has_example(model) and isinstance(example := read_example(model), ExampleRequest):
            return example
    return None


def _key_for_shell(listening: Listening) -> str | None:
    """What finds the key, which must not be in a log."""
    if listening.openai_key:
        return "$TRITON_OPENAI_API_KEY"
    file = listening.openai_key_file
    return f"$(grep -om1 '^[^#[:space:]]\\S*' {shlex.quote(str(file))})" if file else None


class Greeting:
    def __init__(self, ready: Ready) -> None:
        self.gateway, self.server, self.models = ready.gateway, ready.server, ready.models
        self.directory, self.key = ready.stage.root, _key_for_shell(ready.listening)

    def _by_example(self, model: Model, task: str, example: ExampleRequest) -> list[str]:
        given, takes = flat(example.inputs[0].data)[0], TASKS[task].takes
        options = json.loads(str(example.parameters.get("options", "{}")))
        url = self.gateway.url(f"/models/{model.name}")
        if takes not in SAMPLE_FILES or options:
            body = {"inputs": json.loads(given) if takes == "json" else given}
            return [url, "-d", json.dumps(body | ({"parameters": options} if options else {}))]
        (sample := self.directory / SAMPLE_FILES[takes]).write_bytes(base64.b64decode(given))
        if task != SPEECH:
            return [url, "--data-binary", f"@{sample}"]
        form = ["-F", f"model={model.name}", "-F", f"file=@{sample}"]
        return [self.gateway.url("/v1/audio/transcriptions"), *form]

    def _by_tensors(self, model: Model) -> list[str]:
        request = example.request if (example := _example_of(model)) else None
        with suppress(Error):
            request = request or ModelClient.find(self.gateway, model.name).made_up_request()
        return examples.curl_arguments(self.gateway, model.name, examples.if_short(request))

    def _request(self, model: Model, task: str | None) -> list[str]:
        if task in BODIES:
            route, body = BODIES[task]
            return [self.gateway.url(route), "-d", json.dumps({"model": model.name, **body})]
        if task not in TASKS or label(model) != transformers.NAME:
            return self._by_tensors(model)
        if example := _example_of(model):
            # It may be a user's own, which need not suit the task.
            with suppress(LookupError, TypeError, ValueError):
                return self._by_example(model, task, example)
        return examples.curl_arguments(self.gateway, model.name, None)

    def _curl(self, model: Model, task: str | None) -> str:
        trust = ["--cacert", str(file)] if (file := self.gateway.certificate) else []
        words = shlex.join(["curl", *trust, *self._request(model, task)])
        return f'{words} -H "Authorization: Bearer {self.key}"' if self.key else words

    def _try(self, model: Model) -> None:
        """Only with its own example, since a made-up request might do anything. It may be the
        example that is at fault, so the model is served regardless.
        """
        is_streaming = model.config.model_transaction_policy.decoupled
        if has_example(model) and not is_streaming:
            try:
                examples.try_model(self.gateway, model)
            except Error as error:
                log.warning("%s", error)

    def lines(self) -> Iterator[str]:
        models = self.models
        for model in models:
            self._try(model)
        tasks = {one["id"]: one["task"] for one in self.gateway.call("/v1/models")["data"]}
        rows = [
            (one.name, tasks.get(one.name) or "tensors", _engine(one), _device(one, self.server))
            for one in models
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield f"Serving at {self.gateway.url()}\n"
        for row in rows:
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
        steps = {step for model in models for step in model.step_names}
        shown = [model for model in models if model.name not in steps][:MOST_REQUESTS]
        yield "\nTry:"
        yield from (f"  {self._curl(model, tasks.get(model.name))}" for model in shown)
