"""Our ONNX backend, with the config that `models add` writes, beside onnxruntime and MLServer."""

import json
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from triton_dev import CACHE, bootstrap, environments, pins
from triton_dev.bench.measure import ROUNDS, Result, children_of, resident_mib
from triton_dev.bench.serving import HERE, Servers
from triton_dev.bench.traffic import Post, requests_a_second, start_serving
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Child, Command
from triton_runtime.base.text import Json
from triton_runtime.host.ports import free_ports

OURS, DIRECT, MLSERVER = "triton-runtime", "onnxruntime", "MLServer"
SECONDS, SOAK_MINUTES = 1.5, 10
MIXED = (9, 16, 23, 128, 12, 47, 16, 64, 31, 90, 20, 14)
RESNET = {
    "repo": "timm/resnet18.a1_in1k",
    "revision": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "path": "model.safetensors",
    "sha256": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
}
MLSERVERS: dict[str, Json] = {
    "a worker": {},
    "no workers": {"parallel_workers": 0},
    "batching": {"parallel_workers": 0, "model": {"max_batch_size": 8, "max_batch_time": 0.005}},
}


@dataclass(frozen=True)
class Subject:
    """One model."""

    servers: Servers
    name: str
    source: Path

    @cached_property
    def python(self) -> Path:
        return environments.with_project("bench", []) / "bin/python"

    def helper(self, module: str, *arguments: object) -> Command:
        return self.servers.command(self.python, "-P", HERE / f"{module}.py", *map(str, arguments))

    @cached_property
    def file(self) -> Path:
        file = self.servers.scratch / f"{self.name}.onnx"
        self.helper("onnx_models", self.name, self.source, file).output()
        return file

    def posts(self, lengths: Sequence[int]) -> list[Post]:
        examples = json.loads(self.helper("onnx_peer", "examples", self.file, *lengths).output())
        route = f"/v2/models/{self.name}/infer"
        return [Post(route, json.dumps({"inputs": i}).encode(), right) for i, right in examples]

    def _start(self, command: Command, port: int, held: ExitStack) -> Child:
        return start_serving(command, port, self.name, self.servers.scratch, held)

    def start_ours(self, held: ExitStack) -> Child:
        servers, commands = self.servers, self.servers.prefix / "bin"
        servers.command(commands / "triton-runtime", "models", "add", self.name, self.file).output()
        servers.command(commands / "triton-resolve-model").output()
        return self._start(servers.ours(), servers.ports[0], held)

    def start_all(self, held: ExitStack) -> dict[str, int]:
        self.start_ours(held)
        ports = {OURS: self.servers.ports[0]}
        for title, tuning in MLSERVERS.items():
            other = replace(self.servers, ports=free_ports(3))
            self._start(other.mlserver(self.name, self.file, **tuning), other.ports[0], held)
            ports[title] = other.ports[0]
        return ports


def _cell(
    subject: Subject, ports: Mapping[str, int], title: str, lengths: Sequence[int], concurrency: int
) -> Iterator[Result]:
    is_even = len(set(lengths)) == 1
    posts = subject.posts(lengths)
    # MLServer's batching joins requests of different lengths, and so fails them.
    ports = {name: port for name, port in ports.items() if is_even or name != "batching"}

    def one_round(seconds: float) -> dict[str, float]:
        rates = {n: requests_a_second(ports[n], posts, concurrency, seconds) for n in ports}
        if is_even and lengths[0]:
            sizes = (lengths[0], concurrency, int(seconds * 1000))
            peer = subject.helper("onnx_peer", "rate", subject.file, *sizes)
            rates[DIRECT] = float(peer.output())
        return rates

    one_round(SECONDS / 5)
    rounds = [one_round(SECONDS) for _ in range(ROUNDS)]
    best = max(ports.keys() - {OURS}, key=lambda n: statistics.median(r[n] for r in rounds))
    title = f"throughput: {title}, concurrency {concurrency}"
    columns = {OURS: OURS, MLSERVER: best} | ({DIRECT: DIRECT} if DIRECT in rounds[0] else {})
    for name, column in columns.items():
        yield Result.of(f"{title}: requests a second of {name}", None, [r[column] for r in rounds])
    floors = {DIRECT: 0.85, MLSERVER: 1.3 if (max(lengths), concurrency) == (16, 32) else 1.0}
    for name in filter(columns.__contains__, floors):
        ratios = [rates[OURS] / rates[columns[name]] for rates in rounds]
        yield Result.of(f"{title}: ours / {name}", None, ratios, floor=floors[name])


def _minilm(prefix: Path, scratch: Path) -> Subject:
    servers = Servers(prefix, scratch, free_ports(3))
    return Subject(servers, "minilm", servers.weights)


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    subject = _minilm(prefix, scratch)
    with ExitStack() as held:
        ports = subject.start_all(held)
        for tokens in (16, 128):
            for concurrency in (1, 8, 32):
                yield from _cell(subject, ports, f"{tokens} tokens", [tokens] * 8, concurrency)
        yield from _cell(subject, ports, "mixed lengths", MIXED, 8)


def image_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    if not pins.matches(weights := CACHE / "resnet18.safetensors", RESNET):
        bootstrap.activate()
        from triton_dev import download

        download.hub_file(RESNET, weights)
    subject = Subject(Servers(prefix, scratch, free_ports(3)), "resnet", weights)
    with ExitStack() as held:
        ports = subject.start_all(held)
        for concurrency in (1, 8):
            yield from _cell(subject, ports, "ResNet-18", [0, 0], concurrency)


def soak_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    """A wrong answer ends it with an error."""
    subject, sizes, count = _minilm(prefix, scratch), [], 0.0
    http, grpc, _ = subject.servers.ports
    posts = subject.posts([*[16] * 24, *MIXED])
    with ExitStack() as held:
        server = subject.start_ours(held)
        pestering = subject.helper("onnx_nuisance", "minilm", http, grpc)
        nuisance = held.enter_context(pestering.running())
        for _ in range(SOAK_MINUTES):
            try:
                count += sum(requests_a_second(http, posts, 16, 10) * 10 for _ in range(6))
            except (Error, OSError) as error:
                time.sleep(5)  # For its last words.
                said = (scratch / f"{http}.log").read_text(errors="replace")[-3000:]
                raise Error(f"{error}. Triton's status is {server.poll()}:\n{said}") from None
            sizes.append(sum(map(resident_mib, (server.pid, *children_of(server.pid)))))
        if nuisance.poll() is not None:
            raise Error(f"the bad requests stopped: {nuisance.communicate()[0]!r}")
    yield Result.of("soak: thousands of right answers", None, [count / 1000])
    yield Result.of("soak: resident MiB of Triton and its stub, each minute", None, sizes)
    yield Result.of("soak: MiB gained after the second minute", 2, [sizes[-1] - sizes[1]])
