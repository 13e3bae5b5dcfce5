"""SmolLM2 through our gateway, beside `vllm serve` on the same engine."""

import http.client
import json
import os
import secrets
import signal
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from triton_dev import CHECKOUT, build, cpu_vllm
from triton_dev.bench.measure import ROUNDS, Result, children_of, cpu_seconds, resident_mib, tree_of
from triton_dev.bench.traffic import BEARER, KEYED, wait_for
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.base.text import Json
from triton_runtime.client import JSON_BODY
from triton_runtime.client.http import Client, answers

MODEL, ROUTE = "smollm2", "/v1/chat/completions"
ENGINE = {"dtype": "float32", "enforce_eager": True, "max_model_len": 1024}
TOKENS, STREAMS, START_SECONDS = 48, 500, 600


def _request(topic: str, tokens: int = TOKENS) -> Json:
    messages = [{"role": "user", "content": f"{topic}. Tell me a story about a lighthouse."}]
    options = {"temperature": 0, "max_tokens": tokens, "ignore_eos": True, "stream": True}
    return {"model": MODEL, "messages": messages, **options}


@dataclass(frozen=True)
class Round:
    seconds: float
    cpu_seconds: float
    seconds_to_first: float
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Contender:
    pid: int
    client: Client

    def _signal(self, number: int) -> None:
        for pid in tree_of(self.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def pause(self) -> None:
        """An idle engine spins, and would slow the other."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _stream(self, topic: str) -> tuple[float, str]:
        start, first, text = time.perf_counter(), 0.0, ""
        for event in self.client.events(ROUTE, _request(topic)):
            text += event["choices"][0]["delta"].get("content") or ""
            first = first or (time.perf_counter() - start if text else 0)
        return first, text

    def measure(self, topics: list[str]) -> Round:
        self.resume()
        self._stream("Warming up")
        start, spent = time.perf_counter(), cpu_seconds(*(tree := tree_of(self.pid)))
        with ThreadPoolExecutor(len(topics)) as pool:
            firsts, texts = zip(*pool.map(self._stream, topics), strict=True)
        seconds, spent = time.perf_counter() - start, cpu_seconds(*tree) - spent
        self.pause()
        return Round(seconds, spent, statistics.median(firsts), texts)


@contextmanager
def _running(command: Command, port: int, route: str, log: Path) -> Iterator[Contender]:
    client = Client("127.0.0.1", port, START_SECONDS, JSON_BODY | BEARER)
    with log.open("wb") as file, command.running(file) as child:
        wait_for(lambda: answers(client.url(route)), child, log, START_SECONDS)
        server = Contender(child.pid, client)
        server.pause()
        try:
            yield server
        finally:
            server.resume()


def _ours(
    prefix: Path, scratch: Path, engine: Json, variables: dict[str, str]
) -> tuple[Command, int]:
    version = scratch / "models" / MODEL / "1"
    version.mkdir(parents=True)
    (version / "model.json").write_text(json.dumps(engine))
    (version.parent / "config.pbtxt").write_text('backend: "vllm"')
    ports = dict(zip(("HTTP", "GRPC", "METRICS", "OPENAI"), reserve_ports(4), strict=True))
    own = {f"TRITON_{name}_PORT": str(port) for name, port in ports.items()} | {
        **variables,
        "FLOX_ENV_PROJECT": str(CHECKOUT),
        "TRITON_MODEL_REPOSITORY": str(scratch / "models"),
        "TRITON_VLLM_PYTHON": str(cpu_vllm.python()),
        "TRITON_OPENAI_FRONTEND": "true",
        **KEYED,
    }
    Command([prefix / "bin/triton-resolve-model"], own | {"TRITON_VERBOSITY": "0"}).output()
    return Command([prefix / "bin/triton-serve"], own), ports["OPENAI"]


def _theirs(scratch: Path, weights: Path, variables: dict[str, str]) -> tuple[Command, int]:
    (port,) = reserve_ports(1)
    flags = [f"--dtype={ENGINE['dtype']}", f"--max-model-len={ENGINE['max_model_len']}"]
    flags += ["--enforce-eager"]
    flags += [f"--served-model-name={MODEL}", "--host=127.0.0.1", f"--port={port}"]
    own = {
        "PYTHONPATH": str(CHECKOUT / "backends/vllm"),
        "VLLM_RPC_BASE_PATH": str(scratch),
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    program = Path(__file__).with_name("vllm_serve.py")
    command = Command([cpu_vllm.python(), "-P", program, "serve", weights, *flags], variables | own)
    return command, port


def _gateway_mib(ours: Contender) -> float:
    """The engine runs some of them, and the rest wait."""
    ours.resume()
    with ExitStack() as held:
        streams = []
        for _ in range(STREAMS):
            connection = http.client.HTTPConnection(
                "127.0.0.1", ours.client.port, timeout=START_SECONDS
            )
            streams.append(held.enter_context(closing(connection)))
            connection.request("POST", ROUTE, json.dumps(_request("One", 900)), BEARER)
        if streams[0].getresponse().status != 200:
            raise Error("a stream was refused")
        time.sleep(20)
        children = {p: Path(f"/proc/{p}/cmdline").read_bytes() for p in children_of(ours.pid)}
        (gateway,) = (pid for pid, line in children.items() if b"gateway" in line)
        if len(list(Path(f"/proc/{gateway}/fd").iterdir())) < STREAMS:
            raise Error(f"the gateway did not hold {STREAMS} streams")
        return resident_mib(gateway)


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    weights = build.kept("triton-model-smollm2", "llm") / "share/models" / MODEL / "weights"
    variables = {"PATH": os.defpath, "HOME": str(scratch), **cpu_vllm.VARIABLES}
    engine = ENGINE | {"model": str(weights)}
    command, port = _ours(prefix, scratch, engine, variables)
    with _running(command, port, "/health/ready", scratch / "ours") as ours:
        command, port = _theirs(scratch, weights, variables)
        with _running(command, port, "/health", scratch / "theirs") as theirs:
            for concurrent, floor in ((1, 0.95), (8, 0.97)):
                speeds, costs, waits = [], [], []
                for number in range(2 * ROUNDS - 1):
                    # New prompts, so that neither has them cached. Each goes first in turn.
                    topics = [f"Case {secrets.randbelow(10**6)}" for _ in range(concurrent)]
                    order = (ours, theirs) if number % 2 else (theirs, ours)
                    found = {server.pid: server.measure(topics) for server in order}
                    own, other = found[ours.pid], found[theirs.pid]
                    if concurrent == 1 and own.texts != other.texts:
                        raise Error(f"the two answered differently: {own.texts} and {other.texts}")
                    speeds.append(other.seconds / own.seconds)
                    costs.append(own.cpu_seconds / other.cpu_seconds)
                    waits.append(own.seconds_to_first / other.seconds_to_first)
                title = f"concurrency {concurrent}"
                yield Result.of(f"{title}: tokens a second / vllm serve's", None, speeds, floor)
                yield Result.of(f"{title}: CPU a token / vllm serve's", None, costs)
                yield Result.of(f"{title}: time to the first token / vllm serve's", 1.15, waits)
        yield Result.of(f"gateway with {STREAMS} open streams: MiB", 300, [_gateway_mib(ours)])
