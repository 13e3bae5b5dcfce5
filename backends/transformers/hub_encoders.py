"""The transformer itself, on ONNX Runtime or PyTorch, run on texts in buckets of like length."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from hub_folder import GRAPH, Folder, Placement
from hub_tokens import Tokenizer, Tokens, definition_in
from numpy.typing import NDArray

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError
from triton_backend.gpu_faults import in_halves
from triton_backend.host import card_bytes

Array = NDArray[Any]
Pool = Callable[[Any, Any, Any], Any]
"""From numpy or torch, what the model gave, and COUNTED, to a row for each text."""
Forward = Callable[[Tensors, Pool], Array]

CUDA = "CUDAExecutionProvider"
INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
COUNTED = "counted"
# A bucket takes texts down to this part of its longest.
LEAST_FILL = 0.8
CPU_TOKENS_A_THREAD, GPU_TOKENS = 128, 32768
# A GPU runs this many tokens, times the model's width, in the time that it takes to start a run.
GPU_FREE_VALUES = 2**22
# A run may take this part of the card, at about so many bytes for each token and unit of width.
GPU_SHARE, BYTES_A_VALUE = 1 / 16, 80
# Much of a run cannot be shared between threads, so two buckets at once keep the cores busier.
LANES = 2


@dataclass(frozen=True)
class Budget:
    """In tokens, with the padding."""

    most: int
    free: int = 0
    """So much padding costs less than another run."""

    @classmethod
    def on_gpu(cls, card_bytes: int, folder: Folder) -> "Budget":
        width = folder.config.get("hidden_size") or folder.config.get("d_model") or 1024
        fitting = int(card_bytes * GPU_SHARE / BYTES_A_VALUE / width)
        return cls(min(fitting, GPU_TOKENS), GPU_FREE_VALUES // width)


def buckets(lengths: Sequence[int], budget: Budget) -> Iterator[list[int]]:
    """Indices, the longest first."""
    bucket: list[int] = []
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    for done, index in enumerate(order):
        width = lengths[bucket[0]] if bucket else 0
        saving = (width - lengths[index]) * (len(order) - done)
        is_too_short = lengths[index] < LEAST_FILL * width and saving > budget.free
        if is_too_short or width * (len(bucket) + 1) > budget.most:
            yield bucket
            bucket = []
        bucket.append(index)
    yield bucket


def _on_onnxruntime(folder: Folder, placement: Placement) -> tuple[Forward, int]:
    """Also gives the memory of its card, or 0 on the CPU."""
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

    def forward(batch: Tensors, pool: Pool) -> Array:
        feed = {name: batch[name].astype(kind, copy=False) for name, kind in types.items()}
        output = np.asarray(session.run(first, feed)[0], np.float32)
        return np.asarray(pool(np, output, batch[COUNTED]))

    return forward, card_bytes(placement.gpu or 0) if is_on_gpu else 0


def _on_torch(folder: Folder, placement: Placement, gives_logits: bool) -> tuple[Forward, int]:
    import hub_torch  # First, since it says what to install.
    import torch

    device, dtype = hub_torch.place(placement, folder)
    model = hub_torch.Transformer(folder, gives_logits, dtype=dtype).to(device)
    hub_torch.watch_for_overflow(model.model, placement)

    def forward(batch: Tensors, pool: Pool) -> Array:
        with torch.inference_mode():
            *inputs, counted = (
                torch.from_numpy(batch[n]).to(device) for n in (*model.inputs, COUNTED)
            )
            return np.asarray(pool(torch, model(*inputs).float(), counted).cpu())

    return forward, card_bytes(device.index) if device.type == "cuda" else 0


@dataclass(frozen=True)
class Encoder:
    tokenizer: Tokenizer
    forward: Forward
    budget: Budget
    padding: int
    has_types: bool
    lanes: ThreadPoolExecutor | None

    @classmethod
    def open(cls, folder: Folder, placement: Placement, gives_logits: bool) -> "Encoder":
        """Otherwise it gives each token's hidden state."""
        if folder.has_graph:
            forward, card = _on_onnxruntime(folder, placement)
            definition = definition_in(folder)
        else:
            import hub_torch

            forward, card = _on_torch(folder, placement, gives_logits)
            definition = json.loads(hub_torch.tokenizer_text(folder))
        budget = (
            Budget.on_gpu(card, folder) if card else Budget(CPU_TOKENS_A_THREAD * placement.threads)
        )
        padding = folder.config.get("pad_token_id")
        # A decoder finds the end of a text by its padding, so without that it takes one at a time.
        budget = Budget(1) if gives_logits and padding is None else budget
        has_types = folder.config.get("type_vocab_size", 0) > 1
        has_lanes = folder.has_graph and not card and placement.threads > 1
        lanes = ThreadPoolExecutor(LANES) if has_lanes else None
        return cls(Tokenizer(definition, folder), forward, budget, padding or 0, has_types, lanes)

    def _padded(self, texts: Sequence[Tokens]) -> Tensors:
        lengths = np.array([[len(text.ids)] for text in texts])
        firsts = np.minimum([[text.unpooled] for text in texts], lengths - 1)
        positions = np.tile(np.arange(lengths.max(), dtype=np.int64), (len(texts), 1))
        mask = positions < lengths
        ids, types = np.full_like(positions, self.padding), np.zeros_like(positions)
        ids[mask] = list(itertools.chain.from_iterable(text.ids for text in texts))
        if self.has_types and any(any(text.type_ids) for text in texts):
            types[mask] = list(itertools.chain.from_iterable(text.type_ids for text in texts))
        inputs = dict(zip(INPUTS, (ids, mask.astype(np.int64), types, positions), strict=True))
        return inputs | {COUNTED: (mask & (positions >= firsts)).astype(np.float32)}

    def run(self, texts: Sequence[Tokens], pool: Pool) -> Array:
        """A row for each text."""

        def at_once(bucket: Sequence[int]) -> list[Array]:
            return [self.forward(self._padded([texts[index] for index in bucket]), pool)]

        work, run = (
            list(buckets([len(text.ids) for text in texts], self.budget)),
            partial(in_halves, at_once),
        )
        done = self.lanes.map(run, work) if self.lanes and work[1:] else map(run, work)
        rows = np.concatenate(list(itertools.chain.from_iterable(done)))
        return np.asarray(rows[np.argsort(np.concatenate(work))])
