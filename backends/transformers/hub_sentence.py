"""The PyTorch engine for embedding and reranking, which is sentence-transformers itself."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import hub_torch  # First, since it says what to install.
import numpy as np
import torch
from hub_buckets import ONE_AT_A_TIME, Budget, run_in_buckets
from hub_engine import (
    DOCUMENT,
    QUERY,
    Array,
    Text,
    TextOptions,
    Vocabulary,
    require_readable,
    shortened,
)
from hub_folder import Folder, Json, Placement
from hub_length import MAX_INPUT_TOKENS, limited
from hub_tasks import RERANKING

from triton_backend.batches import BadRequest
from triton_backend.config import ConfigError

try:
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from sentence_transformers.util import batch_to_device
except ImportError as error:
    raise hub_torch.missing("sentence-transformers") from error

# The library pads what it tokenises together, so it gets a few texts of like size at a time.
TEXTS_A_COUNT = 32
# A model that reads all of the longest has no limit.
PROBE_WORDS = (2**10, 2**14, 2**18)
# Without attention, a text costs so little that the number of runs is what matters.
NO_ATTENTION = Budget(2**16, 2**16)
UNTRUNCATED = {"truncation": False, "max_length": None}


class Prepared(NamedTuple):
    content: Text | list[int]
    options: TextOptions | None
    """None if the content is token ids."""
    length: int
    is_truncated: bool


@contextmanager
def _as_listed(folder: Folder) -> Iterator[Path]:
    """Yield a directory with the transformer where modules.json says, if the recipe moved it up."""
    home = folder.module_list[0]["path"] if folder.module_list else ""
    if (folder.path / home).exists():
        yield folder.path
        return
    with tempfile.TemporaryDirectory() as name:
        for path in folder.path.iterdir():
            Path(name, path.name).symlink_to(path.absolute())
        Path(name, Path(home).name).symlink_to(folder.path.absolute())
        yield Path(name)


def _load(task: str, folder: Folder, device: Any, dtype: Any) -> Any:
    kind = CrossEncoder if task == RERANKING else SentenceTransformer
    options = {"local_files_only": True, "model_kwargs": {"dtype": dtype}, **hub_torch.SAFELY}
    with hub_torch.opening(task), _as_listed(folder) as path:
        model = kind(str(path), device=str(device), **options).eval()
    if task == RERANKING and model.num_labels != 1:
        cause = f"it gives {model.num_labels} scores for a pair, and reranking needs one."
        raise ConfigError(f"{cause} Add it with --task text-classification.")
    # The recipe writes a modules.json, so a model without one is from before that, and keeps
    # the pooling that its users' indexes were made with.
    if not folder.module_list and isinstance(model[-1], Pooling):
        model[-1].pooling_mode = folder.default_pooling
    return model


def _make_servable(module: Any) -> None:
    """Adjust a Transformer module where the library's own defaults would fail or fetch."""
    if "pooler_output" in str(module.modality_config):
        hub_torch.require_pooler(module.model)
    # The library takes a text that names an image, a sound or a video for one, and opens it.
    kinds = [kind for kind in module.modality_config if kind in ("text", "message")]
    module.modality_config = {kind: module.modality_config[kind] for kind in kinds}
    module.input_formatter.supported_modalities = kinds
    module.unpad_inputs = False
    if (tokenizer := module.tokenizer) is None:
        return
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    table = getattr(getattr(module.model.base_model, "embeddings", None), "position_embeddings", 0)
    if isinstance(table, torch.nn.Embedding):
        # RoBERTa and its kin number their positions from after the padding token's id.
        first = 0 if table.padding_idx is None else table.padding_idx + 1
        module.max_seq_length = min(module.max_seq_length, table.num_embeddings - first)


def _limit_length(module: Any, folder: Folder, placement: Placement) -> None:
    """Have a Transformer module cut texts sooner, if its own lengths would not fit in memory."""
    names = ("max_seq_length", "query_length", "document_length")
    lengths = {name: length for name in names if (length := getattr(module, name, None))}
    fitting = hub_torch.fitting_length(module.model, folder, placement)
    most = limited(max(lengths.values(), default=0), fitting, placement)
    for name, length in lengths.items():
        if length > most:
            setattr(module, name, most)


class SentenceEngine:
    """A TextEngine for any model that the library runs without the model's own code."""

    def __init__(self, task: str, folder: Folder, placement: Placement) -> None:
        device, dtype = hub_torch.place(placement, folder)
        self.model = model = _load(task, folder, device, dtype)
        self._device, self._takes_pairs = device, task == RERANKING
        self._transformers = [one for one in model.modules() if isinstance(one, Transformer)]
        for module in self._transformers:
            _make_servable(module)
            _limit_length(module, folder, placement)
            hub_torch.watch_for_overflow(module.model, placement)
        self._tokenizers = [one.tokenizer for one in self._transformers if one.tokenizer]
        self._limit = cache(self._measure_limit)
        self.prompts, self.default_prompt_name = model.prompts, model.default_prompt_name
        self.truncation_side = self._tokenizers[0].truncation_side if self._tokenizers else "right"
        self.vocabulary = self._find_vocabulary()
        self.roles = self._find_roles()
        if placement.max_tokens and placement.max_tokens_is_parameter:
            self._require_limit(placement.max_tokens)
        if not self._transformers:
            self._budget = NO_ATTENTION
        else:
            self._budget = Budget.of(folder, placement.threads, hub_torch.memory_of(device))
        if not self._ignores_padding(tolerance=1e-4 if dtype == torch.float32 else 0.05):
            self._budget = ONE_AT_A_TIME

    def _require_limit(self, most: int) -> None:
        """Refuse the config's limit on a text, if the library does not cut at it on any route."""
        if self._transformers and most >= PROBE_WORDS[-1]:  # No probe is long enough to tell.
            return
        limits = [self._limit(role) for role in self.roles]
        if not any(limit is not None and limit <= most for limit in limits):
            raise ConfigError(
                f"the parameter {MAX_INPUT_TOKENS} has no effect on this model, which has no "
                "transformer or sets its own length in processing_kwargs. Remove it."
            )

    def _find_vocabulary(self) -> Vocabulary | None:
        first = self.model[0]
        if not isinstance(first, Transformer) or "message" in first.modality_config:
            return None
        tokenizer = first.tokenizer
        return Vocabulary.of(len(tokenizer), self.bare_ids("a"), tokenizer("a")["input_ids"])

    def _find_roles(self) -> dict[str | None, bool]:
        """Return the roles that a text may have, and whether each leads to a transformer.

        A Router may need a role, or know neither.
        """
        roles, refusal = {}, None
        for role in (None, QUERY, DOCUMENT):
            try:
                features = self._features([self._probe(1)], TextOptions(role=role))
                roles[role] = bool(self._transformers) and "attention_mask" in features
            except ValueError as error:
                refusal = error
        if not roles:
            raise ConfigError(f"sentence-transformers cannot run it: {hub_torch.brief(refusal)}")
        return roles

    def needs_tokens(self, role: str | None) -> bool:
        return self.roles[role]

    def _probe(self, words: int) -> Text:
        text = " ".join(["hello"] * words)
        return ("hello", text) if self._takes_pairs else text

    def _ignores_padding(self, tolerance: float) -> bool:
        """Return whether a text's answer is the same beside a longer one."""
        options = TextOptions(role=next(iter(self.roles)))
        short, long = (Prepared(self._probe(words), options, words, False) for words in (1, 9))
        try:
            (alone,), (padded, _) = self._forward([short]), self._forward([short, long])
        except Exception:  # A decoder with no padding token refuses any batch.
            return False
        return bool(np.abs(alone - padded).max() <= tolerance * max(np.abs(alone).max(), 1))

    def _as_inputs(self, texts: Sequence[Any]) -> list[Any]:
        """Mark each part of a pair as text, where a template would take a URL for an image."""
        is_structured = any(
            "message" in one.modality_config and one.input_formatter.message_format == "structured"
            for one in self._transformers
        )
        if self._takes_pairs and is_structured:
            return [({"text": first}, {"text": second}) for first, second in texts]
        return list(texts)

    @contextmanager
    def _cutting(self, side: str | None) -> Iterator[None]:
        before = [tokenizer.truncation_side for tokenizer in self._tokenizers]
        try:
            for tokenizer in self._tokenizers:
                tokenizer.truncation_side = side or tokenizer.truncation_side
            yield
        finally:
            for tokenizer, own in zip(self._tokenizers, before, strict=True):
                tokenizer.truncation_side = own

    def _features(self, texts: Sequence[Any], options: TextOptions, **more: Any) -> Any:
        inputs = self._as_inputs(texts)
        return self.model.preprocess(inputs, prompt=options.prompt, task=options.role, **more)

    def _lengths(self, texts: Sequence[Text], options: TextOptions, **more: Any) -> list[int]:
        """Count the tokens that the library would run for each text."""
        features = self._features(texts, options, **more)
        if "attention_mask" in features:
            return list(features["attention_mask"].sum(1).tolist())
        if "offsets" in features:
            return list(np.diff([*features["offsets"], len(features["input_ids"])]).tolist())
        if "input_ids" in features:
            return list(map(len, features["input_ids"]))
        return [len(str(text).split()) for text in texts]

    def _measure_limit(self, role: str | None) -> int | None:
        """Ask the library where it cuts, since any of several settings may decide that."""
        for words in PROBE_WORDS:
            (length,) = self._lengths([self._probe(words)], TextOptions(role=role))
            if length < words:
                return length or None
        return None

    def limit(self, role: str | None) -> int | None:
        if role not in self.roles:
            known = " or ".join(filter(None, self.roles))
            fix = f"Set input_type to {known}." if known else "Leave out input_type."
            raise BadRequest(f"this model has no route for {role or 'plain'} texts. {fix}")
        return self._limit(role)

    def bare_ids(self, text: str) -> list[int]:
        if self._tokenizers:
            return list(self._tokenizers[0](text, add_special_tokens=False)["input_ids"])
        features = self.model.preprocess([text], task=next(iter(self.roles)))
        if "input_ids" not in features:  # A bag of words has none.
            return list(range(len(text.split())))
        return list(features["input_ids"].ravel().tolist())

    def _is_over(self, text: Text, options: TextOptions, limit: int) -> bool:
        """Return whether a text that fills the limit has lost anything."""
        if not self.roles[options.role]:
            return True
        overrides: Json = {"text": UNTRUNCATED}
        for module in self._transformers:
            for section in ("common", "chat_template"):
                own = module.processing_kwargs.get(section, {})
                overrides[section] = {k: v for k, v in UNTRUNCATED.items() if k in own}
        return self._lengths([text], options, processing_kwargs=overrides)[0] > limit

    def encode(self, texts: Sequence[Text], options: TextOptions) -> list[Prepared]:
        limit = self.limit(options.role)
        if limit and self.roles[options.role]:
            side = options.side or self.truncation_side
            texts = [shortened(text, limit, side, self.bare_ids) for text in texts]
        else:
            require_readable(max(len("".join(text)) for text in texts))
        order = sorted(range(len(texts)), key=lambda index: len("".join(texts[index])))
        lengths: dict[int, int] = {}
        for start in range(0, len(order), TEXTS_A_COUNT):
            group = order[start : start + TEXTS_A_COUNT]
            counted = self._lengths([texts[index] for index in group], options)
            lengths.update(zip(group, counted, strict=True))
        items = []
        for index, text in enumerate(texts):
            is_cut = lengths[index] == limit and self._is_over(text, options, limit)
            items.append(Prepared(text, options, lengths[index], is_cut))
        return items

    def from_ids(self, ids: list[int], is_truncated: bool) -> Prepared:
        return Prepared(ids, None, len(ids), is_truncated)

    def _forward(self, items: Sequence[Prepared]) -> list[Array]:
        """Run one bucket, whose items all have the same options.

        These are the steps of `encode` and `predict`, which take a millisecond more for each call.
        """
        contents, options = [item.content for item in items], items[0].options
        if options is None:
            options = TextOptions()
            features = self._tokenizers[0].pad({"input_ids": contents}, return_tensors="pt")
        else:
            with self._cutting(options.side):
                features = self._features(contents, options)
        with torch.inference_mode():
            outputs = self.model(batch_to_device(dict(features), self._device), task=options.role)
        if self._takes_pairs:
            rows = outputs["scores"].reshape(len(items), 1)
        else:
            rows = outputs["sentence_embedding"][:, : self.model.truncate_dim]
        return list(rows.float().cpu().numpy())

    def run(self, items: Sequence[Prepared]) -> list[Array]:
        groups: dict[TextOptions | None, list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            groups[item.options].append(index)
        rows: dict[int, Array] = {}
        for group in groups.values():
            found = run_in_buckets([items[index] for index in group], self._forward, self._budget)
            rows.update(zip(group, found, strict=True))
        return [rows[index] for index in range(len(items))]

    def activate(self, scores: Array) -> Array:
        return np.asarray(self.model.activation_fn(torch.from_numpy(scores)))
