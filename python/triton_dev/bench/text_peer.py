"""The limit for served embeddings: onnxruntime in one process, on texts in length buckets.

    text_peer.py MODEL_DIRECTORY TEXTS.json

It prints its texts a second, tokenising included, and then the first texts' vectors.
"""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

A_CALL, MAX_TOKENS = 32, 256
LEAST_FILL, BUDGET = 0.8, 512


def _buckets(rows: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    left = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    while left:
        width = len(rows[left[0]])
        alike = sum(len(rows[index]) >= LEAST_FILL * width for index in left)
        count = max(min(alike, BUDGET // width), 1)
        yield left[:count]
        left = left[count:]


def _embed(session: Any, tokenizer: Any, texts: Sequence[str]) -> Any:
    rows = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    vectors = np.empty((len(rows), session.get_outputs()[0].shape[-1]), np.float32)
    for bucket in _buckets(rows):
        ids = np.zeros((len(bucket), len(rows[bucket[0]])), np.int64)
        for place, index in enumerate(bucket):
            ids[place, : len(rows[index])] = rows[index]
        mask = (ids > 0).astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = np.einsum("btd,bt->bd", session.run(None, feed)[0], mask.astype(np.float32))
        vectors[bucket] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


def main() -> None:
    directory, texts = Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_bytes())
    session = onnxruntime.InferenceSession(directory / "model.onnx")
    tokenizer: Any = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    calls = [texts[start : start + A_CALL] for start in range(0, len(texts), A_CALL)]
    for call in calls[:4]:
        _embed(session, tokenizer, call)
    start = time.perf_counter()
    vectors = [_embed(session, tokenizer, call) for call in calls]
    print(len(texts) / (time.perf_counter() - start))
    print(json.dumps(np.concatenate(vectors).tolist()))


if __name__ == "__main__":
    main()
