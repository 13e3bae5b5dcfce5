"""From a start to the first answer, beside stock Triton and MLServer, and the supervisor's cost."""

import json
import math
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton_dev import environments, pins
from triton_dev.bench.measure import ROUNDS, Result, children_of, cpu_seconds, resident_mib
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Child, Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Client

HERE = Path(__file__).parent
MODEL, OUTPUT = "minilm_onnx", "last_hidden_state"
TOKENS = {"input_ids": [101, 7592, 102], "attention_mask": [1, 1, 1], "token_type_ids": [0, 0, 0]}
REQUEST = {
    "inputs": [
        {"name": name, "datatype": "INT64", "shape": [1, 3], "data": data}
        for name, data in TOKENS.items()
    ]
}
DIRECTLY = f"""
import json, sys, numpy, onnxruntime
inputs = {{name: numpy.array([data]) for name, data in {TOKENS}.items()}}
print(json.dumps(onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)[0].ravel().tolist()))
"""
EXPLICIT = ("--model-control-mode=explicit", f"--load-model={MODEL}")
START_SECONDS = 120
IDLE_SECONDS = 30


@dataclass(frozen=True)
class Servers:
    prefix: Path
    scratch: Path
    ports: list[int]

    @property
    def weights(self) -> Path:
        return self.prefix / "share/models" / MODEL / "1/model.onnx"

    @property
    def log(self) -> Path:
        return self.scratch / "log"

    @property
    def mlserver_venv(self) -> Path:
        """scripts/pin-wheels made the pins, with uvloop<0.22, which its workers need."""
        wheels = pins.read(HERE / "mlserver.json")["wheels"]
        return environments.venv("mlserver", list(wheels.values()))

    def command(self, *arguments: str | Path, **more: str) -> Command:
        names = ("TRITON_HTTP_PORT", "TRITON_GRPC_PORT", "TRITON_METRICS_PORT")
        variables = {
            "PATH": os.defpath,
            "HOME": str(self.scratch),
            "ORT_DISABLE_TELEMETRY": "1",
            "TRITON_VERBOSITY": "0",
            "TRITON_MODEL_REPOSITORY": str(self.scratch / "models"),
            **dict(zip(names, map(str, self.ports), strict=True)),
        }
        return Command(arguments, variables | more)

    def ours(self, *arguments: str, **variables: str) -> Command:
        """Return a command that becomes Triton, unless `variables` ask for the supervisor."""
        variables = {"TRITON_SERVE_SUPERVISE": "0", **variables}
        return self.command(self.prefix / "bin/triton-serve", *arguments, **variables)

    def stock(self, *more: str) -> Command:
        backends = self.command(self.prefix / "bin/triton-setup-backends").output()
        flags = [f"--model-repository={self.scratch}/models", f"--backend-directory={backends}"]
        for protocol, port in zip(("http", "grpc", "metrics"), self.ports, strict=True):
            flags += [f"--{protocol}-address=127.0.0.1", f"--{protocol}-port={port}"]
        return self.command(self.prefix / "bin/tritonserver", *flags, *more)

    def mlserver(self, name: str = MODEL, file: Path | None = None, **tuning: Any) -> Command:
        """`tuning` has the server's settings, and under `model` the model's."""
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        shutil.copy(HERE / "mlserver_runtime.py", root)
        ports = dict(zip(("http_port", "grpc_port", "metrics_port"), self.ports, strict=True))
        model = {"name": name, "implementation": "mlserver_runtime.Onnx", **tuning.pop("model", {})}
        # Its default logs every request, which would slow it.
        own = {"debug": False, "host": "127.0.0.1", "metrics_dir": f"{root}/metrics", **tuning}
        (root / "settings.json").write_text(json.dumps(own | ports))
        (root / "model-settings.json").write_text(
            json.dumps({**model, "parameters": {"uri": str(file or self.weights)}})
        )
        return self.command(self.mlserver_venv / "bin/mlserver", "start", root)

    def seconds_to_answer(self, server: Child, right: list[float]) -> float:
        client, start, answer = Client("127.0.0.1", self.ports[0]), time.perf_counter(), []

        def has_answered() -> bool:
            with suppress(Error):
                answer.extend(client.infer(MODEL, REQUEST)[OUTPUT]["data"])
            return bool(answer)

        wait_until(has_answered, START_SECONDS, 0.01, server.has_ended)
        seconds = time.perf_counter() - start
        if len(answer) != len(right) or math.dist(answer, right) > 1e-3:
            raise Error(f"a server gave no answer or a wrong one:\n{self.log.read_text()}")
        return seconds

    @contextmanager
    def answering(self, command: Command, right: list[float]) -> Iterator[tuple[Child, float]]:
        """Yields the process, and the seconds that it took to give the right answer."""
        start = time.perf_counter()
        with self.log.open("wb") as file, command.running(file) as child:
            self.seconds_to_answer(child, right)
            yield child, time.perf_counter() - start


def _idling(servers: Servers, right: list[float]) -> Iterator[Result]:
    """In explicit mode, where the supervisor also keeps track of what is loaded."""
    command = servers.ours("--", *EXPLICIT, TRITON_SERVE_SUPERVISE="1")
    with servers.answering(command, right) as (child, _):
        time.sleep(2)
        before = cpu_seconds(child.pid)
        time.sleep(IDLE_SECONDS)
        percent = 100 * (cpu_seconds(child.pid) - before) / IDLE_SECONDS
        memory = resident_mib(child.pid)
    yield Result.of("idle supervisor: resident MiB", 60, [memory])
    yield Result.of("idle supervisor: percent of a core", 1, [percent])


def _repair_seconds(servers: Servers, right: list[float], *flags: str) -> tuple[float, float]:
    """From killing the stub to the supervisor's warning, and to the next answer."""
    command = servers.ours("--", *flags, TRITON_SERVE_SUPERVISE="1", TRITON_VERBOSITY="1")
    with servers.answering(command, right) as (supervisor, _):
        wait_until(lambda: "Triton is ready" in servers.log.read_text(), START_SECONDS, 0.01)
        os.kill(children_of(*children_of(supervisor.pid))[0], signal.SIGKILL)
        start = time.perf_counter()
        wait_until(lambda: "died" in servers.log.read_text(), START_SECONDS, 0.01)
        noticed = time.perf_counter() - start
        return noticed, noticed + servers.seconds_to_answer(supervisor, right)


def _repairing(servers: Servers, right: list[float]) -> Iterator[Result]:
    for title, flags in (("a restart", ()), ("a reload", EXPLICIT)):
        rounds = [_repair_seconds(servers, right, *flags) for _ in range(ROUNDS)]
        yield Result.of(f"{title}: seconds to notice a dead stub", 5, [r[0] for r in rounds])
        yield Result.of(f"{title}: seconds to answer again", 15, [r[1] for r in rounds])


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    servers = Servers(prefix, scratch, reserve_ports(3))
    (scratch / "models").mkdir()
    (scratch / "models" / MODEL).symlink_to(servers.weights.parents[1])
    servers.command(prefix / "bin/triton-resolve-model").output()
    python = servers.mlserver_venv / "bin/python"
    right = json.loads(servers.command(python, "-c", DIRECTLY, servers.weights).output())

    def seconds(command: Command) -> float:
        with servers.answering(command, right) as (_, taken):
            return taken

    commands = {
        "unsupervised": servers.ours(),
        "supervised": servers.ours(TRITON_SERVE_SUPERVISE="1"),
        "stock Triton": servers.stock(),
        "stock Triton with no auto-complete": servers.stock("--disable-auto-complete-config"),
        "MLServer": servers.mlserver(),
        "MLServer with no workers": servers.mlserver(parallel_workers=0),
    }
    # The first round only warms the caches.
    _, *rounds = ({name: seconds(c) for name, c in commands.items()} for _ in range(ROUNDS + 1))
    for name in commands:
        yield Result.of(f"first answer: seconds for {name}", None, [r[name] for r in rounds])
    for name, peer, limit in (
        ("unsupervised", "stock Triton", 1.2),
        ("unsupervised", "MLServer", 0.5),
        ("supervised", "stock Triton", 1.2),
        ("supervised", "MLServer", 0.5),
        ("unsupervised", "MLServer with no workers", None),
    ):
        ratios = [times[name] / times[peer] for times in rounds]
        yield Result.of(f"first answer: {name} / {peer}", limit, ratios)
    yield from _idling(servers, right)
    yield from _repairing(servers, right)
