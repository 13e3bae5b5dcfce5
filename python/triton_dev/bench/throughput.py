"""Our ONNX backend, with the config that `models add` writes, beside onnxruntime and MLServer."""

import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from triton_dev import CACHE, bootstrap, environments, pins
from triton_dev.bench.measure import ROUNDS, Result, cpu_seconds, resident_mib, tree_of
from triton_dev.bench.serving import HERE, Servers
from triton_dev.bench.traffic import Post, right_answers, start_serving
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Child, Command
from triton_runtime.base.text import Json

OURS, DIRECT, MLSERVER = "triton-runtime", "onnxruntime", "MLServer"
SECONDS, SOAK_MINUTES = 1.5, 10
MIXED = (9, 16, 23, 128, 12, 47, 16, 64, 31, 90, 20, 14)
# By tokens and concurrency: the least that we may reach of onnxruntime, and of MLServer.
FLOORS = {
    (16, 1): (0.85, 1.0),
    (16, 8): (0.9, 1.0),
    (16, 32): (0.9, 1.3),
    **{(128, concurrency): (0.85, 1.0) for concurrency in (1, 8, 32)},
}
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


class Pace(NamedTuple):
    rate: float
    """Requests a second."""
    cpu_ms: float
    """For each request, in all of the server's processes."""


Side = Mapping[str, Callable[[float], Pace]]
"""Its ways to do one job, of which the fastest counts. Each runs for so many seconds."""


@dataclass(frozen=True)
class Competitor:
    pid: int
    ports: Sequence[int]

    def _pace(self, traffic: Callable[[], tuple[int, float]]) -> Pace:
        before = cpu_seconds(*(tree := tree_of(self.pid)))
        count, taken = traffic()
        return Pace(count / taken, 1000 * (cpu_seconds(*tree) - before) / count)

    def over_http(self, posts: Sequence[Post], concurrency: int, seconds: float) -> Pace:
        return self._pace(partial(right_answers, self.ports[0], posts, concurrency, seconds))

    def over_grpc(
        self, subject: "Subject", posts: Sequence[Post], encoding: str, seconds: float
    ) -> Pace:
        """From one client."""
        (bodies := subject.servers.scratch / "bodies").write_bytes(
            b"\n".join(p.body for p in posts)
        )
        client = subject.helper(
            "grpc_client", subject.name, self.ports[1], bodies, encoding, seconds
        )

        def traffic() -> tuple[int, float]:
            taken, answers = json.loads(client.output())
            for post, answer in zip(itertools.cycle(posts), answers):
                post.require_right(answer)
            return len(answers), taken

        return self._pace(traffic)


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

    def with_no_server(self, tokens: int, batch: int, seconds: float) -> Pace:
        peer = self.helper("onnx_peer", "rate", self.file, tokens, batch, int(seconds * 1000))
        return Pace(*json.loads(peer.output()))

    def _start(self, command: Command, port: int, held: ExitStack) -> Child:
        return start_serving(command, port, self.name, self.servers.scratch, held)

    def add(self) -> None:
        program = self.servers.prefix / "bin/triton-runtime"
        self.servers.command(program, "models", "add", self.name, self.file).output()

    def start_ours(self, held: ExitStack) -> Child:
        self.add()
        self.servers.command(self.servers.prefix / "bin/triton-resolve-model").output()
        return self._start(self.servers.ours(), self.servers.ports[0], held)

    def start_all(self, held: ExitStack) -> tuple[Competitor, dict[str, Competitor]]:
        """Ours, and MLServer in each configuration."""
        ours, theirs = Competitor(self.start_ours(held).pid, self.servers.ports), {}
        for title, tuning in MLSERVERS.items():
            other = replace(self.servers, ports=reserve_ports(3))
            child = self._start(
                other.mlserver(self.name, self.file, **tuning), other.ports[0], held
            )
            theirs[title] = Competitor(child.pid, other.ports)
        return ours, theirs


def _over_json(
    ours: Competitor, theirs: Mapping[str, Competitor], posts: Sequence[Post], concurrency: int
) -> dict[str, Side]:
    return {
        side: {name: partial(one.over_http, posts, concurrency) for name, one in servers.items()}
        for side, servers in ((OURS, {OURS: ours}), (MLSERVER, theirs))
    }


def _compare(
    title: str, sides: Mapping[str, Side], floors: Mapping[str, float | None]
) -> Iterator[Result]:
    def one_round(seconds: float) -> dict[str, dict[str, Pace]]:
        return {side: {n: way(seconds) for n, way in ways.items()} for side, ways in sides.items()}

    def fastest(side: str) -> list[Pace]:
        columns = ([found[side][way] for found in rounds] for way in sides[side])
        return max(columns, key=lambda paces: statistics.median(pace.rate for pace in paces))

    one_round(SECONDS / 5)
    rounds = [one_round(SECONDS) for _ in range(ROUNDS)]
    title, best = f"throughput: {title}", {side: fastest(side) for side in sides}
    for side, paces in best.items():
        yield Result.of(f"{title}: requests a second of {side}", None, [p.rate for p in paces])
        yield Result.of(f"{title}: CPU ms a request of {side}", None, [p.cpu_ms for p in paces])
    for side, floor in floors.items():
        pairs = list(zip(best[OURS], best[side], strict=True))
        yield Result.of(f"{title}: ours / {side}", None, [a.rate / b.rate for a, b in pairs], floor)
        costs = [a.cpu_ms / b.cpu_ms for a, b in pairs]
        yield Result.of(f"{title}: our CPU a request / that of {side}", None, costs)


def _minilm(prefix: Path, scratch: Path) -> Subject:
    servers = Servers(prefix, scratch, reserve_ports(3))
    return Subject(servers, "minilm", servers.weights)


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    subject = _minilm(prefix, scratch)
    with ExitStack() as held:
        ours, theirs = subject.start_all(held)
        for (tokens, concurrency), (direct, mlserver) in FLOORS.items():
            sides = _over_json(ours, theirs, subject.posts([tokens] * 8), concurrency)
            sides[DIRECT] = {DIRECT: partial(subject.with_no_server, tokens, concurrency)}
            title = f"{tokens} tokens, concurrency {concurrency}"
            yield from _compare(title, sides, {DIRECT: direct, MLSERVER: mlserver})
        del theirs["batching"]  # It joins requests of different lengths, and so fails them.
        sides = _over_json(ours, theirs, subject.posts(MIXED), 8)
        yield from _compare("mixed lengths, concurrency 8", sides, {MLSERVER: 1.2})


def image_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    if not pins.matches(weights := CACHE / "resnet18.safetensors", RESNET):
        bootstrap.activate()
        from triton_dev import download

        download.hub_file(RESNET, weights)
    subject = Subject(Servers(prefix, scratch, reserve_ports(3)), "resnet", weights)
    with ExitStack() as held:
        (ours, theirs), posts = subject.start_all(held), subject.posts([0, 0])
        for concurrency, floor in ((1, None), (8, 1.0)):
            sides = _over_json(ours, theirs, posts, concurrency)
            yield from _compare(
                f"ResNet-18, JSON, concurrency {concurrency}", sides, {MLSERVER: floor}
            )
        # MLServer has no binary tensors over HTTP. Over gRPC it has two kinds.
        in_grpc = {
            f"{name}, {encoding}": partial(server.over_grpc, subject, posts, encoding)
            for name, server in theirs.items()
            for encoding in ("raw", "typed")
        }
        sides = {
            OURS: {"binary": partial(ours.over_http, [post.in_binary() for post in posts], 1)},
            MLSERVER: {**_over_json(ours, theirs, posts, 1)[MLSERVER], **in_grpc},
            DIRECT: {DIRECT: partial(subject.with_no_server, 0, 1)},
        }
        yield from _compare(
            "ResNet-18, binary, concurrency 1", sides, {DIRECT: None, MLSERVER: 1.2}
        )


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
                count += sum(right_answers(http, posts, 16, 10)[0] for _ in range(6))
            except (Error, OSError) as error:
                time.sleep(5)  # For its last words.
                said = (scratch / f"{http}.log").read_text(errors="replace")[-3000:]
                raise Error(f"{error}. Triton's status is {server.poll()}:\n{said}") from None
            sizes.append(sum(map(resident_mib, tree_of(server.pid))))
        if nuisance.poll() is not None:
            raise Error(f"the bad requests stopped: {nuisance.communicate()[0]!r}")
    yield Result.of("soak: thousands of right answers", None, [count / 1000])
    yield Result.of("soak: resident MiB of Triton and its stub, each minute", None, sizes)
    yield Result.of("soak: MiB gained after the second minute", 2, [sizes[-1] - sizes[1]])
