"""The transformer itself, on ONNX Runtime or PyTorch, run on texts in buckets of like length."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from hub_folder import GRAPH, Folder, Placement
from hub_tokens import Tokenizer, Tokens, definition_in
from numpy.typing import NDArray

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError

Array = NDArray[Any]
Forward = Callable[[Tensors], Array]

CUDA = "CUDAExecutionProvider"
INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
# A bucket takes texts down to this part of its longest, and this many tokens with the padding.
LEAST_FILL, CPU_TOKENS_A_THREAD, GPU_TOKENS = 0.8, 128, 16384
# Much of a run cannot be shared between threads, so two buckets at once keep the cores busier.
LANES = 2


def buckets(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Indices, the longest first."""
    bucket: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        width = lengths[bucket[0]] if bucket else 0
        if lengths[index] < LEAST_FILL * width or width * (len(bucket) + 1) > budget:
            yield bucket
            bucket = []
        bucket.append(index)
    yield bucket


def _on_onnxruntime(folder: Folder, placement: Placement) -> tuple[Forward, bool]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = placement.threads
    # A thread that spins for long takes its core from the other lane, Triton and the gateway.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "20")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # It would keep a plan of allocations for each shape, and no two buckets have the same.
    options.enable_mem_pattern = False
    providers: list[Any] = ["CPUExecutionProvider"]
    if placement.gpu is not None and CUDA in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()
        providers.insert(0, (CUDA, {"device_id": placement.gpu}))
    session = onnxruntime.InferenceSession(folder.path / GRAPH, options, providers)
    is_on_gpu = CUDA in session.get_providers()
    if placement.gpu is not None and not is_on_gpu:
        fix = "Install triton-transformers-backend-cuda, or use KIND_CPU."
        placement.give_up_gpu("this ONNX Runtime cannot use CUDA", fix)
    types = {one.name: "int32" if "int32" in one.type else "int64" for one in session.get_inputs()}
    if stray := sorted(types.keys() - INPUTS):
        raise ConfigError(f"{GRAPH} needs the input {stray[0]}. Add it again with --engine torch.")
    first = [session.get_outputs()[0].name]

    def forward(batch: Tensors) -> Array:
        feed = {name: batch[name].astype(kind, copy=False) for name, kind in types.items()}
        return np.asarray(session.run(first, feed)[0], np.float32)

    return forward, is_on_gpu


@dataclass(frozen=True)
class Encoder:
    tokenizer: Tokenizer
    forward: Forward
    budget: int
    padding: int
    has_types: bool
    lanes: ThreadPoolExecutor | None

    @classmethod
    def open(cls, folder: Folder, placement: Placement, gives_logits: bool) -> "Encoder":
        """Otherwise it gives each token's hidden state."""
        if folder.has_graph:
            forward, is_on_gpu = _on_onnxruntime(folder, placement)
            definition = definition_in(folder)
        else:
            import hub_torch

            forward, is_on_gpu = hub_torch.open_forward(folder, placement, gives_logits)
            definition = json.loads(hub_torch.tokenizer_text(folder))
        budget = GPU_TOKENS if is_on_gpu else CPU_TOKENS_A_THREAD * placement.threads
        padding = folder.config.get("pad_token_id")
        # A decoder finds the end of a text by its padding, so without that it takes one at a time.
        budget = 1 if gives_logits and padding is None else budget
        has_types = folder.config.get("type_vocab_size", 0) > 1
        has_lanes = folder.has_graph and not is_on_gpu and placement.threads > 1
        lanes = ThreadPoolExecutor(LANES) if has_lanes else None
        return cls(Tokenizer(definition, folder), forward, budget, padding or 0, has_types, lanes)

    def _padded(self, texts: Sequence[Tokens]) -> Tensors:
        shape = len(texts), len(texts[0].ids)
        ids, (mask, types) = np.full(shape, self.padding, np.int64), np.zeros((2, *shape), np.int64)
        for row, text in enumerate(texts):
            ids[row, : len(text.ids)], mask[row, : len(text.ids)] = text.ids, 1
            if self.has_types:
                types[row, : len(text.ids)] = text.type_ids
        positions = np.tile(np.arange(shape[1], dtype=np.int64), (shape[0], 1))
        return dict(zip(INPUTS, (ids, mask, types, positions), strict=True))

    def run(self, texts: Sequence[Tokens], reduce: Callable[[int, Array], Array]) -> Array:
        """A row for each text. `reduce` takes a text's index and what the model gave for it."""

        def rows_of(bucket: list[int]) -> list[tuple[int, Array]]:
            outputs = self.forward(self._padded([texts[index] for index in bucket]))
            return [(index, reduce(index, one)) for index, one in zip(bucket, outputs, strict=True)]

        work = list(buckets([len(text.ids) for text in texts], self.budget))
        done = self.lanes.map(rows_of, work) if self.lanes and work[1:] else map(rows_of, work)
        rows = dict(itertools.chain.from_iterable(done))
        return np.stack([rows[index] for index in range(len(texts))])
