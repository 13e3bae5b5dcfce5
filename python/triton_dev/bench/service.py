"""`run` under abuse: how soon it recovers, and a soak."""

import itertools
import json
import os
import random
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from triton_dev.bench.measure import ROUNDS, Result, children_of, resident_mib
from triton_dev.bench.traffic import BEARER, KEY, KEYED, START_SECONDS, Post, wait_for
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.files import names_in
from triton_runtime.base.process import Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Client, Refused, Unanswered
from triton_runtime.client.tensors import cosine

# Kills that come closer together are met with a growing pause.
QUIET_SECONDS = 20
SOAK_MINUTES, UPDATE_MINUTES, WARM_MINUTES = 30, 5, 6
CONFIG = """backend: "python" instance_group { kind: KIND_CPU }
input { name: "x" data_type: TYPE_FP32 dims: 1 } output { name: "y" data_type: TYPE_FP32 dims: 1 }
"""
CODE = """import triton_python_backend_utils as triton
class TritonPythonModel:
    def execute(self, requests):
        ys = (triton.Tensor("y", one.inputs()[0].as_numpy() + {}) for one in requests)
        return [triton.InferenceResponse([y]) for y in ys]
"""
TEXTS = ("A cat sleeps.", "Copy the packages across the air gap and start the server offline.")


def _tensors(number: int) -> dict[str, object]:
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [number]}]}


def _wire(route: str, body: object) -> bytes:
    return Post(route, json.dumps(body).encode(), ()).wire


LEAVING = [
    _wire("/v1/embeddings", {"model": "minilm", "input": TEXTS[0]}),
    _wire("/models/minilm", {"inputs": TEXTS[0]}),
    *(_wire(f"/v2/models/{model}/infer", _tensors(1)) for model in ("steady", "updated")),
]
MALFORMED = [
    _wire("/v1/chat/completions", {"model": "minilm", "messages": [1] * 10_000}),
    _wire("/v1/embeddings", {"model": "minilm", "input": ["a"] * 2049}),
    _wire("/v2/models/steady/infer", {"inputs": [{"name": "x"}]}),
    _wire("/v2/models/absent/infer", {}),
    LEAVING[0].replace(KEY.encode(), b"a-wrong-key"),
    b"GET /v2 HTTP/1.1\r\nA: " + b"a" * 100_000,
    b"\x16\x03\x01",
]


@dataclass(frozen=True)
class Abused:
    """With a key, metrics and the access log."""

    program: Path
    scratch: Path
    port: int

    @property
    def client(self) -> Client:
        return Client("127.0.0.1", self.port, 60, BEARER)

    def command(self, *arguments: str | Path) -> Command:
        own = {"TRITON_MODEL_REPOSITORY": str(self.scratch / "models"), "HOME": str(self.scratch)}
        front = {**KEYED, "TRITON_HTTP_PORT": str(self.port)}
        return Command([self.program, *arguments], {"PATH": os.defpath, **own, **front})

    def change(self, *arguments: str | Path) -> None:
        is_done, said = self.command("models", *arguments).attempt(START_SECONDS)
        if not is_done:
            raise Error(said)

    def add(self, name: str, addend: int) -> None:
        (source := self.scratch / f"{name}-{addend}" / "1").mkdir(parents=True, exist_ok=True)
        (source / "model.py").write_text(CODE.format(addend))
        (source.parent / "config.pbtxt").write_text(CONFIG)
        self.change("add", name, source.parent)

    def addend(self, model: str, number: int = 0) -> float | None:
        """None if it is told to try again. Any other refusal is a fault."""
        try:
            return float(self.client.infer(model, _tensors(number))["y"]["data"][0]) - number
        except Refused as refusal:
            if refusal.status != 503:
                raise
        return None

    def vector(self, text: str) -> list[float]:
        answer = self.client.call("/v1/embeddings", {"model": "minilm", "input": text})
        return list(answer["data"][0]["embedding"])

    @contextmanager
    def running(self) -> Iterator[dict[str, int]]:
        log = self.scratch / "log"
        with log.open("wb") as file, self.command("run", "--watch").running(file) as child:
            wait_for(lambda: b"Ctrl-C" in log.read_bytes(), child, log)
            gateway, triton = children_of(child.pid)
            yield {"supervisor": child.pid, "gateway": gateway, "Triton": triton}


def _subject(prefix: Path, scratch: Path) -> Abused:
    subject = Abused(prefix / "bin/triton-runtime", scratch, *reserve_ports(1))
    subject.change("add", "minilm", prefix / "share/models")
    for name in ("steady", "killed", "updated"):
        subject.add(name, 0)
    return subject


def _arguments(pid: int) -> bytes:
    """Empty once it has ended."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def _kill_stub(triton: int, model: str) -> None:
    (stub,) = (pid for pid in children_of(triton) if f"/{model}/1/".encode() in _arguments(pid))
    os.kill(stub, signal.SIGKILL)
    wait_until(lambda: not _arguments(stub), START_SECONDS, 0.001)


def _seconds_until(condition: Callable[[], object]) -> float:
    start = time.perf_counter()
    if not wait_until(condition, START_SECONDS):
        raise Error("the service did not recover.")
    return time.perf_counter() - start


def _stop_seconds(subject: Abused) -> float:
    with subject.running() as parts, socket.create_connection(("127.0.0.1", subject.port)) as idle:
        idle.sendall(LEAVING[2])
        idle.recv(2**16)
        os.kill(parts["supervisor"], signal.SIGTERM)
        return _seconds_until(lambda: not _arguments(parts["supervisor"]))


def recovery_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    subject = _subject(prefix, scratch)

    def outage(harm: Callable[[], None]) -> float:
        harm()
        return _seconds_until(lambda: subject.addend("killed") is not None)

    def frozen() -> float:
        with subject.running() as parts:
            return outage(partial(os.kill, parts["Triton"], signal.SIGSTOP))

    with subject.running() as parts:
        killing = partial(outage, partial(_kill_stub, parts["Triton"], "killed"))
        kills = []
        for _ in range(ROUNDS):
            kills.append(killing())
            time.sleep(QUIET_SECONDS)
    yield Result.of("recovery: seconds of 503 after a stub is killed", 3, kills)
    yield Result.repeating("recovery: seconds to an answer after SIGSTOP", 30, frozen)
    stopping = partial(_stop_seconds, subject)
    yield Result.repeating("recovery: seconds to stop, with an idle client", 5, stopping)


class Soak:
    def __init__(self, subject: Abused) -> None:
        self._subject, self._random = subject, random.Random(0)
        self._vectors = {text: subject.vector(text) for text in TEXTS}
        self._addends = {"steady": {0}, "killed": {0}, "updated": {0}}
        self.counts, self.is_over = Counter[str](), threading.Event()

    def _judge(self, kind: str, is_right: Callable[[], bool | None]) -> None:
        try:
            verdict = is_right()
        except (Refused, Unanswered):
            verdict = None
        self.counts[
            f"{kind} {'failed' if verdict is None else 'right' if verdict else 'wrong'}"
        ] += 1

    def embed(self) -> None:
        text = self._random.choice(TEXTS)
        right = self._vectors[text]
        self._judge("untouched", lambda: cosine(self._subject.vector(text), right) > 0.9999)

    def infer(self, model: str) -> None:
        def is_right() -> bool | None:
            before = self._addends[model]
            found = self._subject.addend(model, self._random.randrange(10**6))
            return None if found is None else found in before | self._addends[model]

        self._judge("untouched" if model == "steady" else model, is_right)

    def misbehave(self, kind: str, requests: list[bytes]) -> None:
        with socket.create_connection(("127.0.0.1", self._subject.port), 60) as connection:
            connection.sendall(self._random.choice(requests))
            if requests is LEAVING:
                time.sleep(self._random.random() * 0.005)
            elif not connection.recv(2**16).startswith(b"HTTP/1.1 4"):
                kind += " wrong"
        self.counts[kind] += 1

    def repeat(self, pause: float, work: Callable[[], object]) -> None:
        while not self.is_over.wait(pause):
            work()

    def _change_to(self, addend: int, change: Callable[[], None]) -> None:
        self._addends["updated"] = self._addends["updated"] | {addend}
        change()
        _seconds_until(lambda: self._subject.addend("updated") == addend)
        self._addends["updated"] = {addend}

    def update_and_roll_back(self, addend: int) -> None:
        self._change_to(addend, partial(self._subject.add, "updated", addend))
        self._change_to(0, partial(self._subject.change, "rollback", "updated"))


def _usage(parts: dict[str, int]) -> dict[str, float]:
    """The lower quartile of several looks leaves out the requests of the moment.

    The least would catch the supervisor between closing its handles on processes and opening them.
    """
    looks: dict[str, list[float]] = {}
    for _, (name, pid) in itertools.product(range(20), parts.items()):
        looks.setdefault(f"MiB of the {name}", []).append(resident_mib(pid))
        looks.setdefault(f"descriptors of the {name}", []).append(
            len(names_in(Path(f"/proc/{pid}/fd")))
        )
        time.sleep(0.05)
    return {name: sorted(figures)[len(figures) // 4] for name, figures in looks.items()}


def soak_results(prefix: Path, scratch: Path) -> Iterator[Result]:
    subject, usages = _subject(prefix, scratch), []
    with subject.running() as parts, ThreadPoolExecutor(16) as pool, ExitStack() as ending:
        soak, start = Soak(subject), time.monotonic()
        ending.callback(soak.is_over.set)
        clients: list[tuple[float, Callable[[], object]]] = [
            *[(0.02, soak.embed)] * 2,
            *((0.05, partial(soak.infer, model)) for model in ("steady", "killed", "updated")),
            (0.025, partial(soak.misbehave, "left", LEAVING)),
            (0.1, partial(soak.misbehave, "malformed", MALFORMED)),
            (15, partial(subject.client.text, "/metrics")),
        ]
        jobs = [pool.submit(soak.repeat, *client) for client in clients]
        for minute in range(SOAK_MINUTES):
            _kill_stub(parts["Triton"], "killed")
            _seconds_until(lambda: subject.addend("killed") is not None)
            if minute % UPDATE_MINUTES == 0:
                soak.update_and_roll_back(minute + 1)
            time.sleep(max(start + 60 * minute + 57 - time.monotonic(), 0))
            if ended := [name for name in parts if not _arguments(parts[name])]:
                raise Error(f"the {ended[0]} crashed in minute {minute}.")
            usages.append(_usage(parts))
        stuck = sum(not _arguments(pid) for pid in children_of(parts["Triton"]))
    for job in jobs:
        job.result()

    counts, (warm, last) = soak.counts, (usages[WARM_MINUTES - 1], usages[-1])
    for kind, count in sorted(counts.items()):
        yield Result.of(f"soak: requests, {kind}", None, [count])
    yield Result.of("soak: wrong answers", 0, [sum(counts[k] for k in counts if "wrong" in k)])
    share = (
        100 * counts["untouched right"] / (counts["untouched right"] + counts["untouched failed"])
    )
    yield Result.of("soak: % of untouched models' requests answered", None, [share], floor=99.9)
    yield Result.of("soak: killed models that Triton never freed", None, [stuck])
    for name in last:
        yield Result.of(f"soak: {name} at the end", None, [last[name]])
        limit = 0.05 * warm[name] if "MiB" in name else 3
        yield Result.of(f"soak: {name}, growth", round(limit, 1), [last[name] - warm[name]])
