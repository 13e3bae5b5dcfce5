"""The engine that tokenises for itself: any ONNX graph, or a text classifier on PyTorch."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from hub_buckets import ONE_AT_A_TIME, Budget, run_in_buckets
from hub_engine import DOCUMENT, QUERY, Array, Text, TextOptions, Vocabulary
from hub_folder import GRAPH, Folder, Placement
from hub_length import fitting_tokens, limited
from hub_modules import Modules, activation
from hub_tasks import CLASSIFICATION, EMBEDDING
from hub_tokens import Tokenizer, Tokens, definition_in

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError
from triton_backend.host import card_bytes

Forward = Callable[[Tensors], Array]

CUDA = "CUDAExecutionProvider"
INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
POOLED, LOGITS = "sentence_embedding", "logits"
HIDDEN_STATES = ("last_hidden_state", "token_embeddings")
# Much of a run cannot be shared between threads, so two buckets at once keep the cores busier.
LANES = 2
# A longer text keeps the cores busy by itself, and its attention takes much memory.
LONG_TOKENS = 1024


def _output_name(folder: Folder, names: Sequence[str], gives_logits: bool) -> str:
    """Choose the graph's output that the rest of the model starts from."""
    if gives_logits:
        wanted: Sequence[str] = [LOGITS]
    elif not folder.module_list:
        wanted = []
    elif folder.modules:
        wanted = [*HIDDEN_STATES, POOLED]
    else:
        wanted = [POOLED]
    name = next((name for name in wanted if name in names), names[0])
    if name in ((*HIDDEN_STATES, POOLED) if gives_logits else (LOGITS,)):
        cause = f"{GRAPH} gives {name}, which is not what this task needs."
        raise ConfigError(f"{cause} Add it again with --engine torch.")
    return name


def _on_onnxruntime(
    folder: Folder, placement: Placement, gives_logits: bool
) -> tuple[Forward, int, str]:
    """Return the graph as a function, its GPU's memory or 0 on the CPU, and its output's name."""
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
    output = _output_name(folder, [one.name for one in session.get_outputs()], gives_logits)
    releasing = onnxruntime.RunOptions()
    arena = f"gpu:{placement.gpu}" if is_on_gpu else "cpu:0"
    releasing.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)

    def forward(batch: Tensors) -> Array:
        feed = {name: batch[name].astype(kind, copy=False) for name, kind in types.items()}
        is_long = batch[INPUTS[0]].shape[1] > LONG_TOKENS
        outputs = session.run([output], feed, releasing if is_long else None)
        return np.asarray(outputs[0], np.float32)

    return forward, card_bytes(placement.gpu or 0) if is_on_gpu else 0, output


def _classifier_on_torch(
    folder: Folder, placement: Placement
) -> tuple[Forward, int, Tokenizer, int | None]:
    """Return the model as a function, its GPU's memory or 0, its tokenizer and its limit."""
    import hub_torch  # First, since it says what to install.
    import torch

    classifier = hub_torch.open_pipeline(CLASSIFICATION, folder, placement)
    model, device = hub_torch.Positional(classifier.model, classifier.tokenizer), classifier.device

    def forward(batch: Tensors) -> Array:
        with torch.inference_mode():
            inputs = (torch.from_numpy(batch[name]).to(device) for name in model.inputs)
            return np.asarray(model(*inputs).float().cpu())

    definition = json.loads(classifier.tokenizer.backend_tokenizer.to_str())
    fitting = hub_torch.fitting_length(classifier.model, folder, placement)
    return forward, hub_torch.memory_of(device), Tokenizer(definition, folder), fitting


class Encoder:
    """A TextEngine. The recipe gives it only models whose every setting it implements."""

    def __init__(self, task: str, folder: Folder, placement: Placement) -> None:
        gives_logits = task == CLASSIFICATION or (task != EMBEDDING and not folder.modules)
        self._folder, self._modules, self._lanes = folder, None, None
        if folder.has_graph:
            self._forward, card, output = _on_onnxruntime(folder, placement, gives_logits)
            self._tokenizer = Tokenizer(definition_in(folder), folder)
            fitting = fitting_tokens(folder, placement, card)
            if not gives_logits:
                self._modules = Modules(folder, is_finished=output == POOLED)
            if not card and placement.threads > 1:
                self._lanes = ThreadPoolExecutor(LANES)
        else:
            self._forward, card, self._tokenizer, fitting = _classifier_on_torch(folder, placement)
        padding = folder.config.get("pad_token_id")
        self._budget = Budget.of(folder, placement.threads, card)
        if fitting:
            self._budget = replace(self._budget, longest=fitting)
        if gives_logits and padding is None:  # A decoder finds the end of a text by its padding.
            self._budget = ONE_AT_A_TIME
        self._padding = padding or 0
        self._has_types = folder.config.get("type_vocab_size", 0) > 1
        self._width = folder.sentence_config.get("truncate_dim") if task == EMBEDDING else None
        own_limits = {None: folder.max_tokens} | {
            role: folder.encoder_config.get(f"{role}_length") or folder.max_tokens
            for role in (QUERY, DOCUMENT)
        }
        most = limited(max(own_limits.values()), fitting, placement)
        self._limits = {role: min(limit, most) for role, limit in own_limits.items()}
        own_prompts = folder.sentence_config.get("prompts") or {}
        self.prompts: Mapping[str, str] = {name: text or "" for name, text in own_prompts.items()}
        self.default_prompt_name = folder.sentence_config.get("default_prompt_name")
        self.truncation_side = self._tokenizer.truncation_side
        self.vocabulary: Vocabulary | None = self._tokenizer.vocabulary

    def limit(self, role: str | None) -> int:
        return self._limits[role]

    def needs_tokens(self, role: str | None) -> bool:
        return True

    def bare_ids(self, text: str) -> list[int]:
        return self._tokenizer.bare_ids(text)

    def encode(self, texts: Sequence[Text], options: TextOptions) -> list[Tokens]:
        prompt, unpooled = options.prompt, 0
        if prompt:
            texts = [prompt + t if isinstance(t, str) else (prompt + t[0], t[1]) for t in texts]
            if self._modules and not self._modules.pools_prompt:
                unpooled = self._tokenizer.prefix_length(prompt)
        side = options.side or self.truncation_side
        return self._tokenizer.encode(texts, self.limit(options.role), side, unpooled)

    def from_ids(self, ids: list[int], is_truncated: bool) -> Tokens:
        return Tokens(ids, [0] * len(ids), is_truncated)

    def _run_padded(self, texts: Sequence[Tokens]) -> list[Array]:
        lengths = np.array([[text.length] for text in texts])
        positions = np.tile(np.arange(lengths.max(), dtype=np.int64), (len(texts), 1))
        mask = positions < lengths
        ids, types = np.full_like(positions, self._padding), np.zeros_like(positions)
        ids[mask] = list(itertools.chain.from_iterable(text.ids for text in texts))
        if self._has_types and any(any(text.type_ids) for text in texts):
            types[mask] = list(itertools.chain.from_iterable(text.type_ids for text in texts))
        inputs = dict(zip(INPUTS, (ids, mask.astype(np.int64), types, positions), strict=True))
        output = self._forward(inputs)
        if self._modules is None:
            return list(output)
        firsts = np.minimum([[text.unpooled] for text in texts], lengths - 1)
        return list(self._modules.pool(output, (mask & (positions >= firsts)).astype(np.float32)))

    def run(self, items: Sequence[Tokens]) -> list[Array]:
        lanes = self._lanes if all(item.length <= LONG_TOKENS for item in items) else None
        rows = run_in_buckets(items, self._run_padded, self._budget, lanes)
        if self._modules is None:
            return rows
        return list(self._modules.finish(np.stack(rows))[:, : self._width])

    def activate(self, scores: Array) -> Array:
        config = self._folder.config
        name = (
            self._folder.sentence_config.get("activation_fn")
            or config.get("sentence_transformers", {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
            or "Sigmoid"
        )
        return activation(name)(scores)
