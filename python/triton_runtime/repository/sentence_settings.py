"""Which of a model's settings our ONNX engine implements. Any other needs sentence-transformers.

These lists describe backends/transformers/hub_encoders.py, hub_modules.py and hub_tokens.py. A
setting that is not listed counts as one that changes the answer.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from triton_runtime.base.tasks import CLASSIFICATION, EMBEDDING, POOLINGS
from triton_runtime.base.text import Json

MODULES, MODEL_SETTINGS = "modules.json", "config_sentence_transformers.json"
TOKENIZER_SETTINGS, TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
# sentence-transformers once named this file after the architecture.
ARCHITECTURES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
TRANSFORMER_SETTINGS = tuple(f"sentence_{name}_config.json" for name in ARCHITECTURES)

POOLED = "sentence_embedding"
ACTIVATIONS = ("GELU", "Identity", "ReLU", "SiLU", "Sigmoid", "Tanh")
# By module, the settings that may have any value.
MODULE_SETTINGS: dict[str, Collection[str]] = {
    "Transformer": (
        *("do_lower_case", "document_length", "max_seq_length", "query_length", "unpad_inputs"),
    ),
    "Pooling": (
        *("embedding_dimension", "include_prompt", "word_embedding_dimension"),
        *(f"pooling_mode_{name}" for name in ("cls_token", "lasttoken", "max_tokens")),
        *(f"pooling_mode_{name}_tokens" for name in ("mean", "mean_sqrt_len", "weightedmean")),
    ),
    "Dense": ("bias", "in_features", "out_features", "use_residual"),
    "Dropout": ("dropout",),
    "LayerNorm": ("dimension",),
    "Normalize": (),
}
WHOLE_MODEL_SETTINGS = (
    *("__version__", "default_prompt_name", "keep_in_fp32_modules", "prompts", "requirements"),
    *("similarity_fn_name", "truncate_dim"),
)
# transformers builds BERT's normaliser from these, whatever tokenizer.json says.
NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class Module(NamedTuple):
    """An entry of modules.json."""

    class_path: str
    directory: str

    @property
    def kind(self) -> str:
        return self.class_path.rpartition(".")[2]


def parse_modules(listed: Any) -> list[Module]:
    """Read the content of modules.json. Raises TypeError or KeyError if it is malformed."""
    # model2vec writes a dot for the model's own directory.
    return [Module(str(one["type"]), str(one["path"]).removesuffix(".")) for one in listed]


def _is_activation(name: object) -> bool:
    return str(name).startswith("torch.") and str(name).rpartition(".")[2] in ACTIVATIONS


def _are_poolings(modes: Any) -> bool:
    return all(mode in POOLINGS for mode in (modes if isinstance(modes, list) else [modes]))


def _unknown(
    file: str,
    settings: Json,
    free: Collection[str],
    limited: Mapping[str, Callable[[Any], bool]],
) -> Iterator[str]:
    """Yield each setting that is neither free nor within its limits. An empty one is unset."""
    for name, value in settings.items():
        is_unset = value is None or value in ({}, [])
        if not (is_unset or name in free or (name in limited and limited[name](value))):
            yield f"{name[:100]} in {file}"


@dataclass(frozen=True)
class SentenceSettings:
    """The files that say how a model embeds, reranks or classifies text."""

    task: str
    modules: Sequence[Module]
    paths: Collection[str]
    read: Callable[[str], Json]
    """Gives an empty object for a file that is absent."""

    @property
    def _transformer_file(self) -> str:
        present = (name for name in TRANSFORMER_SETTINGS if name in self.paths)
        return next(present, TRANSFORMER_SETTINGS[0])

    @property
    def has_template(self) -> bool:
        return TEMPLATE in self.paths or bool(self.read(TOKENIZER_SETTINGS).get("chat_template"))

    @property
    def applies_template(self) -> bool:
        """Whether the library puts each text in the tokenizer's chat template."""
        if self.task == CLASSIFICATION:
            return False
        if not self.modules:
            return self.has_template
        return "message" in (self.read(self._transformer_file).get("modality_config") or {})

    def _in_transformer(self) -> Iterator[str]:
        gives_states = self.task == EMBEDDING or len(self.modules) > 1
        output = "last_hidden_state" if gives_states else "logits"
        plain = {"text": {"method": "forward", "method_output_name": output}}
        if not gives_states:
            task, result = "sequence-classification", "scores"
        else:
            task, result = "feature-extraction", "token_embeddings" if self.modules[1:] else POOLED
        limited: dict[str, Callable[[Any], bool]] = {
            "modality_config": lambda value: value == plain,
            "module_output_name": lambda value: value == result,
            "transformer_task": lambda value: value == task,
        }
        file = self._transformer_file
        settings = self.read(file)
        if self.task == EMBEDDING and len(self.modules) == 1:  # Nothing else would pool.
            settings = {"module_output_name": "token_embeddings"} | settings
        return _unknown(file, settings, MODULE_SETTINGS["Transformer"], limited)

    def _in_later_module(self, module: Module) -> Iterator[str]:
        outputs = [POOLED]
        if self.task != EMBEDDING and module == self.modules[-1]:
            outputs.append("scores")
        limited: dict[str, Callable[[Any], bool]] = {
            "activation_function": _is_activation,
            "module_input_name": lambda value: value == POOLED,
            "module_output_name": lambda value: value in outputs,
            "pooling_mode": _are_poolings,
        }
        file = f"{module.directory}/config.json"
        return _unknown(file, self.read(file), MODULE_SETTINGS[module.kind], limited)

    def _in_whole_model(self) -> Iterator[str]:
        kind = "SentenceTransformer" if self.task == EMBEDDING else "CrossEncoder"
        limited: dict[str, Callable[[Any], bool]] = {
            "activation_fn": _is_activation,
            "model_type": lambda value: value == kind,
        }
        saved = self.read(MODEL_SETTINGS)
        if self.modules:
            saved = {"model_type": "SentenceTransformer"} | saved
        yield from _unknown(MODEL_SETTINGS, saved, WHOLE_MODEL_SETTINGS, limited)
        config = self.read("config.json")
        older = (config.get("sentence_transformers") or {}).get("activation_fn")
        older = older or config.get("sbert_ce_default_activation_function")
        if self.task != EMBEDDING and older and not _is_activation(older):
            yield "the activation function in config.json"
        if self.task != EMBEDDING and "ForCausalLM" in str(config.get("architectures")):
            yield "scoring by a language model's next token"

    def unimplemented(self) -> Iterator[str]:
        """Yield the name and the file of each setting that a graph would leave out."""
        if self.task == CLASSIFICATION:  # Its reference is the pipeline, which reads none of these.
            return
        if self.applies_template:
            yield "its chat template"
        for index, module in enumerate(self.modules):
            first_kinds = ["Transformer", "Pooling"]
            later_kinds = MODULE_SETTINGS.keys() - first_kinds
            if module.kind not in (first_kinds[index : index + 1] or later_kinds):
                yield f"the {module.kind[:100]} module in {MODULES}"
                return
        yield from self._in_transformer()
        for module in self.modules[1:]:
            yield from self._in_later_module(module)
        yield from self._in_whole_model()

    def tokenizer_conflicts(self) -> Iterator[str]:
        """Yield each setting by which transformers would not tokenise as tokenizer.json does."""
        settings, saved = self.read(TOKENIZER_SETTINGS), self.read("tokenizer.json")
        normalizer, splitter = saved.get("normalizer") or {}, saved.get("pre_tokenizer") or {}
        implied: Json = {"split_special_tokens": False}
        if normalizer.get("type") == "BertNormalizer":
            implied |= {name: normalizer.get(own) for name, own in NORMALIZER_SETTINGS.items()}
        if splitter.get("type") == "ByteLevel":
            implied["add_prefix_space"] = splitter.get("add_prefix_space", False)
        # A class of this name takes tokenizer.json as it is.
        if settings.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend"):
            implied = {"split_special_tokens": False}
        differing = [name for name, value in implied.items() if settings.get(name, value) != value]
        if saved:
            known = {token.get("content") for token in saved.get("added_tokens") or ()}
            added = (settings.get("added_tokens_decoder") or {}).values()
            if any(token.get("content") not in known for token in added):
                differing.append("added_tokens_decoder")
        has_types = self.read("config.json").get("type_vocab_size", 0) > 1
        passes_types = "token_type_ids" in settings.get("model_input_names", ["token_type_ids"])
        if self.task != EMBEDDING and has_types and not passes_types:
            differing.append("model_input_names")
        yield from (f"{name} in {TOKENIZER_SETTINGS}" for name in differing)
