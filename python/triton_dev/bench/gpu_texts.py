"""Served embeddings beside PyTorch in one process, at the same precision, on a GPU.

`scripts/test --gpu --beside` runs it in the environment that it makes. With no GPU it only shows
that the measurement works, on a tiny model and with no target.
"""

import base64
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from triton_dev import seeded_models
from triton_dev.bench.measure import ROUNDS, Result
from triton_dev.bench.texts import OURS, WORDS, Contestant, fresh_texts
from triton_dev.bench.traffic import KEYED, Post, exchanges
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command

HAS_GPU = torch.cuda.is_available()
SHAPES = ("MiniLM-L6", "base", "large") if HAS_GPU else ("tiny",)
DEVICE, DTYPE = ("cuda", torch.float16) if HAS_GPU else ("cpu", torch.float32)
A_REQUEST, CLIENTS = 32, 16
TEXTS_A_ROUND = 8192 if HAS_GPU else 512
# The peer gets as many texts at once as the server has waiting, and its best of these budgets.
TOKEN_BUDGETS = (4096, 8192, 16384, 32768)
FLOOR, LEAST_COSINE = 0.85, 0.999


class InProcess:
    def __init__(self, directory: Path, model: Any) -> None:
        self._model = model.to(DEVICE, DTYPE)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(directory).backend_tokenizer
        self._tokenizer.enable_truncation(seeded_models.MAX_TOKENS)

    def _call(self, texts: Sequence[str], budget: int) -> Any:
        rows = [encoding.ids for encoding in self._tokenizer.encode_batch(texts)]
        left = order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        vectors = []
        while left:
            count = budget // (width := len(rows[left[0]]))
            bucket, left = left[:count], left[count:]
            padded = np.zeros((len(bucket), width), np.int64)
            for place, index in enumerate(bucket):
                padded[place, : len(rows[index])] = rows[index]
            mask = (ids := torch.from_numpy(padded).to(DEVICE)) > 0
            hidden = self._model(input_ids=ids, attention_mask=mask.long())[0].float()
            vectors.append(torch.nn.functional.normalize((hidden * mask[..., None]).sum(1)))
        return torch.cat(vectors).cpu().numpy()[np.argsort(order)]

    def embed(self, texts: Sequence[str], budget: int) -> tuple[float, Any]:
        """Its texts a second, tokenising included, and the vectors."""
        size, start = A_REQUEST * CLIENTS, time.perf_counter()
        with torch.inference_mode():
            vectors = [
                self._call(texts[at : at + size], budget) for at in range(0, len(texts), size)
            ]
        return len(texts) / (time.perf_counter() - start), np.concatenate(vectors)


def _served(server: Contestant, texts: Sequence[str]) -> tuple[float, Any]:
    """In base64, which OpenAI's clients ask for."""
    fields = {"model": server.model, "encoding_format": "base64"}
    bodies = (
        fields | {"input": texts[at : at + A_REQUEST]} for at in range(0, len(texts), A_REQUEST)
    )
    posts = [Post("/v1/embeddings", json.dumps(body).encode(), ()) for body in bodies]
    seconds, answered = exchanges(server.port, iter(posts), CLIENTS)
    answers = {id(post): json.loads(body)["data"] for post, body in answered}
    raws = [base64.b64decode(one["embedding"]) for post in posts for one in answers[id(post)]]
    return len(texts) / seconds, np.stack([np.frombuffer(raw, np.float32) for raw in raws])


def _results(shape: str, scratch: Path) -> Iterator[Result]:
    directory, source = scratch / shape, random.Random(0)
    peer = InProcess(directory, seeded_models.bert(directory, shape, WORDS))
    seeded_models.with_mean_pooling(directory)
    (port,) = reserve_ports(1)
    homes = dict.fromkeys(("XDG_CACHE_HOME", "XDG_DATA_HOME"), str(scratch))
    program = Path(sys.executable).with_name("triton-runtime")
    arguments = [str(program), "run", f"{shape}={directory}", "--engine=torch", f"--port={port}"]
    variables = {**os.environ, **homes, **KEYED, "PYTHONPATH": ""}
    server, rounds = Contestant(OURS, shape, port, Command(arguments, variables)), []
    with server.running(scratch / "log"):
        for _ in range(1 + ROUNDS):  # The first only warms them.
            texts = fresh_texts(source, TEXTS_A_ROUND)
            ours, vectors = _served(server, texts)
            tries = (peer.embed(texts, budget) for budget in TOKEN_BUDGETS)
            limit, right = max(tries, key=lambda one: one[0])
            if not (vectors * right).sum(1).min() >= LEAST_COSINE:
                raise Error(f"{shape} gave a wrong vector.")
            rounds.append((ours, limit, ours / limit))
    floors = {OURS: None, "PyTorch": None, "ours / PyTorch": FLOOR if HAS_GPU else None}
    for name, samples in zip(floors, zip(*rounds[1:], strict=True), strict=True):
        yield Result.of(f"texts a second, {shape}: {name}", None, samples, floors[name])


def main() -> None:
    transformers.logging.disable_progress_bar()
    is_missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for result in (found for shape in SHAPES for found in _results(shape, Path(scratch))):
            print(result, flush=True)
            is_missed |= result.is_missed
    sys.exit(is_missed)


if __name__ == "__main__":
    main()
