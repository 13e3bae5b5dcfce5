"""Embedding and reranking text of mixed length, beside onnxruntime with no server and Infinity."""

import json
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from triton_dev import build, environments, pins
from triton_dev.bench.measure import ROUNDS, Result, proportional_mib
from triton_dev.bench.serving import HERE
from triton_dev.bench.traffic import BEARER, KEYED, START_SECONDS, Post, exchanges
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Child, Command
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import wait_until
from triton_runtime.client import JSON_BODY
from triton_runtime.client.http import Client
from triton_runtime.client.tensors import cosine

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
OURS, INFINITY, LIMIT = "triton-runtime", "Infinity", "onnxruntime"
TEXTS_A_ROUND, TEXTS_ALONE, A_REQUEST = 512, 128, 32
# The words in a text are log-normal: 36 tokens on average, and about 250 at most.
MU, SIGMA, MOST_WORDS = 3.0, 0.9, 200
# Python's own manual, which is English prose that every machine has.
WORDS = [word for word in " ".join(topics.values()).split() if word.strip(".,").isalpha()]
FIRST_REQUESTS: dict[str, tuple[str, Json]] = {
    EMBEDDER: ("/v1/embeddings", {"input": ["hello"]}),
    RERANKER: ("/v1/rerank", {"query": "hello", "documents": ["world"]}),
}
QUIET = dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"), "1")


def fresh_texts(source: random.Random, count: int) -> list[str]:
    """Some servers cache, so no round repeats another's."""
    sizes = (min(max(round(source.lognormvariate(MU, SIGMA)), 1), MOST_WORDS) for _ in range(count))
    spans = ((source.randrange(len(WORDS) - MOST_WORDS), size) for size in sizes)
    return [" ".join(WORDS[start : start + size]) for start, size in spans]


def _groups(texts: Sequence[str], size: int) -> list[Sequence[str]]:
    return [texts[start : start + size] for start in range(0, len(texts), size)]


@dataclass(frozen=True)
class Contestant:
    name: str
    model: str
    port: int
    command: Command

    def _answers(
        self, route: str, bodies: Sequence[Json], clients: int
    ) -> tuple[float, list[Json]]:
        posts = [Post(route, json.dumps({"model": self.model, **b}).encode(), ()) for b in bodies]
        seconds, answered = exchanges(self.port, iter(posts), clients)
        answers = {id(post): json.loads(body) for post, body in answered}
        return seconds, [answers[id(post)] for post in posts]

    def embed(
        self, texts: Sequence[str], size: int, clients: int
    ) -> tuple[float, list[list[float]]]:
        """Its texts a second, and the vectors."""
        bodies = [{"input": group} for group in _groups(texts, size)]
        seconds, answers = self._answers("/v1/embeddings", bodies, clients)
        return len(texts) / seconds, [one["embedding"] for got in answers for one in got["data"]]

    def rerank(self, queries: Sequence[str], texts: Sequence[str]) -> tuple[float, list[float]]:
        """Return its documents a second, and their scores."""
        pairs = zip(queries, _groups(texts, A_REQUEST), strict=True)
        bodies = [{"query": query, "documents": group} for query, group in pairs]
        seconds, answers = self._answers("/v1/rerank", bodies, 4)
        ordered = (sorted(got["results"], key=lambda one: one["index"]) for got in answers)
        return len(texts) / seconds, [one["relevance_score"] for got in ordered for one in got]

    def _answers_yet(self) -> bool:
        route, body = FIRST_REQUESTS.get(self.model) or FIRST_REQUESTS[EMBEDDER]
        with suppress(Error):
            client = Client("127.0.0.1", self.port, keys=JSON_BODY | BEARER)
            return bool(client.call(route, {"model": self.model, **body}))
        return False

    @contextmanager
    def running(self, log: Path) -> Iterator[tuple[Child, float]]:
        """Also gives the seconds to its first answer."""
        start = time.perf_counter()
        with log.open("wb") as file, self.command.running(file) as child:
            if not wait_until(self._answers_yet, START_SECONDS, 0.02, child.has_ended):
                raise Error(f"{self.name} did not start:\n{log.read_text()[-3000:]}")
            yield child, time.perf_counter() - start


class Contest:
    def __init__(self, prefix: Path, scratch: Path) -> None:
        self._prefix, self._scratch, self._random = prefix, scratch, random.Random(0)
        self._python = environments.with_frameworks() / "bin/python"
        homes = dict.fromkeys(("XDG_CACHE_HOME", "XDG_DATA_HOME", "HF_HOME"), str(scratch))
        self._environment = {**os.environ, **QUIET, **homes, "INFINITY_HOME": str(scratch)}

    def ours(self, model: str, prefix: Path | None = None) -> Contestant:
        (port,) = reserve_ports(1)
        program = (prefix or self._prefix) / "bin/triton-runtime"
        arguments = (program, "run", f"hf://{model}", f"--port={port}")
        return Contestant(OURS, model, port, Command(arguments, self._environment | KEYED))

    def infinity(self, model: str, is_cached: bool = True) -> Contestant:
        """Once it has the model, it too starts without the network."""
        wheels = list(pins.read(pins.INFINITY)["wheels"].values())
        venv = environments.venv("infinity", wheels, environments.cpu_torch())
        (port,), offline = reserve_ports(1), {"HF_HUB_OFFLINE": str(int(is_cached))}
        options = [
            "--engine=torch",
            "--no-bettertransformer",
            "--dtype=float32",
            "--url-prefix=/v1",
        ]
        options += ["--host=127.0.0.1", f"--port={port}", "--log-level=warning"]
        options += ["--no-model-warmup"]
        arguments = [f"{venv}/bin/infinity_emb", "v2", f"--model-id={model}", *options]
        return Contestant(INFINITY, model, port, Command(arguments, self._environment | offline))

    def fetch(self, model: str) -> None:
        """A repository with no ONNX file is exported by the larger package, and served by ours."""
        exporter = self.ours(model, build.kept("triton-env-torch", "bench-torch"))
        for server in (exporter, self.infinity(model, is_cached=False)):
            with server.running(self._scratch / "log"):
                pass

    @contextmanager
    def both(self, model: str) -> Iterator[list[tuple[Contestant, Child]]]:
        with ExitStack() as held:
            servers = (self.ours(model), self.infinity(model))
            running = (
                held.enter_context(s.running(self._scratch / f"{s.port}.log")) for s in servers
            )
            yield [(server, child) for server, (child, _) in zip(servers, running, strict=True)]

    def limit(self, texts: Sequence[str]) -> tuple[float, list[list[float]]]:
        (model,) = self._scratch.glob(f"triton-runtime/run/{EMBEDDER.split('/')[1]}-*/*/1")
        (file := self._scratch / "texts.json").write_text(json.dumps(texts))
        program = (self._python, "-P", HERE / "text_peer.py")
        rate, vectors = Command([*program, model, file], self._environment).output().splitlines()
        return float(rate), json.loads(vectors)

    def embedding_round(self, servers: Sequence[Contestant], size: int, clients: int) -> Json:
        texts = fresh_texts(self._random, TEXTS_A_ROUND if clients > 1 else TEXTS_ALONE)
        limit, right = self.limit(texts)
        rates = {LIMIT: limit}
        for server in servers:
            rates[server.name], vectors = server.embed(texts, size, clients)
            if min(cosine(*pair) for pair in zip(vectors, right, strict=True)) < 0.9999:
                raise Error(f"{server.name} gave a wrong vector.")
        return rates

    def reranking_round(self, servers: Sequence[Contestant]) -> Json:
        texts = fresh_texts(self._random, TEXTS_A_ROUND // 2)
        queries = [" ".join(self._random.sample(WORDS, 8)) for _ in _groups(texts, A_REQUEST)]
        rates, scores = zip(*(server.rerank(queries, texts) for server in servers), strict=True)
        if max(abs(ours - theirs) for ours, theirs in zip(*scores, strict=True)) > 0.001:
            raise Error("the two servers' scores differ.")
        return {server.name: rate for server, rate in zip(servers, rates, strict=True)}

    def start_round(self) -> Json:
        seconds = {}
        for server in (self.ours(EMBEDDER), self.infinity(EMBEDDER)):
            with server.running(self._scratch / "log") as (_, seconds[server.name]):
                pass
        return seconds


def _compared(
    title: str,
    rounds: Sequence[Json],
    floors: dict[str, float] | None = None,
    limits: dict[str, float] | None = None,
) -> Iterator[Result]:
    for name in rounds[0]:
        yield Result.of(f"{title}: {name}", None, [one[name] for one in rounds])
    floors, limits = floors or {}, limits or {}
    for name in floors | limits:
        ratios = [one[OURS] / one[name] for one in rounds]
        yield Result.of(f"{title}: ours / {name}", limits.get(name), ratios, floors.get(name))


def _rounds(one: Callable[[], Json]) -> list[Json]:
    """The first only warms them."""
    return [one() for _ in range(ROUNDS + 1)][1:]


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    contest = Contest(prefix, scratch)
    contest.fetch(EMBEDDER)
    with contest.both(EMBEDDER) as running:
        servers = [server for server, _ in running]

        def memory(title: str) -> Iterator[Result]:
            held = {server.name: proportional_mib(child.pid) for server, child in running}
            return _compared(f"MiB {title}", [held], limits={INFINITY: 0.6})

        yield from memory("when idle")
        for size, clients, floor in ((A_REQUEST, 4, 0.9), (1, 32, 0.8)):
            rounds = _rounds(partial(contest.embedding_round, servers, size, clients))
            title = f"texts a second, {size} a request, {clients} clients"
            yield from _compared(title, rounds, {LIMIT: floor, INFINITY: 2})
        rates = _rounds(partial(contest.embedding_round, servers, 1, 1))
        waits = [{name: 1000 / one[name] for name in (OURS, INFINITY)} for one in rates]
        yield from _compared("ms for one text", waits, limits={INFINITY: 0.5})
        yield from memory("after that work")
    starts = _rounds(contest.start_round)
    yield from _compared("seconds to the first answer", starts, limits={INFINITY: 0.25})
    contest.fetch(RERANKER)
    with contest.both(RERANKER) as running:
        rounds = _rounds(partial(contest.reranking_round, [server for server, _ in running]))
    yield from _compared("documents reranked a second", rounds, {INFINITY: 2})
