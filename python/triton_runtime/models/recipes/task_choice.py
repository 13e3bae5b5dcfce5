"""Telling a model's task from its repository's own files."""

import re
from dataclasses import dataclass

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import ALIASES, CLASSIFICATION, EMBEDDING, RERANKING, TASKS
from triton_runtime.base.text import Json
from triton_runtime.models.recipes.layout import Tools
from triton_runtime.models.recipes.model_card import card_values
from triton_runtime.models.recipes.pretrained import architectures, read_json
from triton_runtime.models.sources.listing import Listing

TOKENIZERS = re.compile(r"tokenizer\.json|vocab\.(txt|json)|[^/]+\.model")
PROCESSORS = ("preprocessor", "processor", "video_preprocessor")
# The tasks whose input has words beside an image or sound, or whose output is words.
WORDY = re.compile(r"zero-shot|text|speech|question|any|decision")
# A model is not taken for one of these unless its card or the user says so.
ONLY_IF_NAMED = ("any-to-any", "decision", "feature-extraction", "zero-shot-object-detection")


@dataclass(frozen=True)
class Traits:
    architecture: str
    senses: frozenset[str]
    """Of text, image and audio, those that it has a processor for."""
    labels: int
    card_task: str | None
    sentence_kind: str | None
    """Which of sentence-transformers' classes saved it, if one did."""

    @classmethod
    def of(cls, listing: Listing, config: Json, tools: Tools) -> "Traits":
        processors = (read_json(listing, f"{name}_config.json", tools) for name in PROCESSORS)
        described = str(next(filter(None, processors), {}))
        is_timm = "pretrained_cfg" in config
        senses = {"text"} if any(map(TOKENIZERS.fullmatch, listing.files)) else set()
        if described != "{}" or is_timm:
            senses.add("audio" if "sampling_rate" in described else "image")
        if "vision_config" in config:
            senses.add("image")
        usual = "TimmWrapperForImageClassification" if is_timm else "Model"
        saved = read_json(listing, "config_sentence_transformers.json", tools)
        has_modules = "modules.json" in listing.files
        return cls(
            next(iter(architectures(config)), usual),
            frozenset(senses),
            len(config.get("id2label") or range(config.get("num_labels", 2))),
            _card_task(listing, tools),
            saved.get("model_type", "SentenceTransformer") if has_modules else None,
        )

    def _has_senses_for(self, name: str) -> bool:
        others = self.senses - {"text"}
        if name == "text-to-audio":
            speaks = not self.architecture.endswith("Generation") or "Musicgen" in self.architecture
            return "text" in self.senses and (speaks or self.card_task == name)
        if name in ("decision", "any-to-any"):
            return "text" in self.senses and (name == "decision" or bool(others))
        if name.startswith("document") and self.architecture.startswith("LayoutLMFor"):
            is_fit = True  # It reads where the words are, and no pixels.
        elif re.search("audio|speech", name):
            is_fit = others == {"audio"}
        elif TASKS[name].takes in ("text", "query") or name.startswith("table"):
            return self.senses == {"text"}
        else:
            is_fit = "image" in others
        return is_fit and ("text" in self.senses or not WORDY.search(name))

    @property
    def _is_classifier(self) -> bool:
        return self.architecture.endswith("ForSequenceClassification") and self.labels != 1

    def can_do(self, name: str) -> bool:
        if name == EMBEDDING and self.sentence_kind == "SentenceTransformer":
            return True
        if name == RERANKING and self.architecture.endswith("ForCausalLM"):
            return "text" in self.senses  # By how likely it is to say yes.
        if name == RERANKING and self.sentence_kind == "CrossEncoder":
            return not self._is_classifier
        fits = self.architecture.endswith(tuple(TASKS[name].endings)) and self._has_senses_for(name)
        return fits and (name != RERANKING or self.labels == 1)

    @property
    def tasks(self) -> list[str]:
        return list(filter(self.can_do, TASKS))

    @property
    def own_task(self) -> str | None:
        if self.sentence_kind == "CrossEncoder":
            return CLASSIFICATION if self._is_classifier else RERANKING
        if self.sentence_kind:
            return EMBEDDING
        if self.card_task in self.tasks:
            return self.card_task
        # Any language model can rerank, which does not make that its purpose.
        is_language_model = self.architecture.endswith("ForCausalLM")
        if self.can_do(RERANKING) and not is_language_model:
            return RERANKING
        # Any model has features, but they are the purpose only of one with no head.
        is_bare = self.architecture.endswith("Model") and "LMHead" not in self.architecture
        usual = (name for name in self.tasks if TASKS[name].endings != ("",) or is_bare)
        is_captioner = self.architecture == "VisionEncoderDecoderModel"
        unwanted = [*ONLY_IF_NAMED, RERANKING]
        if is_captioner:
            unwanted.append("document-question-answering")
        return next((name for name in usual if name not in unwanted), None)


def _card_task(listing: Listing, tools: Tools) -> str | None:
    tag = next(iter(card_values(listing, "pipeline_tag", tools)), "")
    # On a card, this one means sentence vectors.
    return EMBEDDING if tag == "feature-extraction" else ALIASES.get(tag, tag or None)


def require_able(url: str, traits: Traits, task: str) -> None:
    if task not in traits.tasks:
        own = traits.own_task
        fix = f"Leave out --task to get {own}." if own else "Choose another model."
        labels = f" with {traits.labels} labels" * (task == RERANKING and traits.labels != 1)
        raise Error(f"{url} is a {traits.architecture}{labels}, which cannot do {task}. {fix}")
