"""Token classification: all of a text of any length, and whole words unless asked otherwise."""

import unicodedata
from functools import partial
from typing import Any

import regex
from hub_folder import Folder, Json, Placement
from hub_pipelines import Item, Pipeline, call_pipeline, private_copy
from hub_tasks import Ask, too_long

from triton_backend.batches import BadRequest

# Windows overlap by this part of their length, so a name that one cuts is whole in the next.
OVERLAP = 1 / 4
# With more, each token would be in many windows, and all of them are in memory at once.
MAX_OVERLAP = 3 / 4
# These scripts put no space between words, so there each token stands for itself.
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def _is_inside_word(text: str, position: int) -> bool:
    """Return whether the characters on both sides of a position belong to one word."""
    if not 0 < position < len(text):
        return False
    pair = text[position - 1 : position + 1]
    are_letters = all(unicodedata.category(character)[0] in "LMN" for character in pair)
    return are_letters and not UNSPACED.search(pair)


def _as_whole_words(text: str, tokens: list[Json]) -> list[Json]:
    """Mark the tokens of one window that continue a word, and drop a word that the window cuts."""
    end = 0
    for token in tokens:
        # Several tokens may share one character, whose bytes they split.
        token["is_subword"] = token["start"] < end or _is_inside_word(text, token["start"])
        end = token["end"]
    starts = [index for index, token in enumerate(tokens) if not token["is_subword"]]
    if len(starts) < 2:
        return tokens
    return tokens[starts[0] : starts[-1] if _is_inside_word(text, end) else None]


class Entities(Pipeline):
    def __init__(self, task: str, folder: Folder, placement: Placement) -> None:
        super().__init__(task, folder, placement)
        tokenizer = self.own.tokenizer
        # The pipeline pads a text's last window, even if it runs each alone.
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token
        tokenizer.padding_side = "right"

    def _text(self, ask: Ask, index: int, text: str, parameters: Json) -> Item:
        tokenizer, given = self.own.tokenizer, dict(parameters)
        if not tokenizer.is_fast:  # It cannot say where a token is, which windows and words need.
            if self._is_too_long(text):
                raise too_long("text", index, tokenizer.model_max_length)
            given.setdefault("aggregation_strategy", "simple")
        else:
            given.setdefault("stride", int(tokenizer.model_max_length * OVERLAP))
            most = int(tokenizer.model_max_length * MAX_OVERLAP)
            if not (type(given["stride"]) is int and 0 <= given["stride"] <= most):
                raise BadRequest(f"the parameter stride must be a number from 0 to {most}.")
            given["whole_words"] = "aggregation_strategy" not in given
            given.setdefault("aggregation_strategy", "first")
            # This is the pipeline's default, but it refuses a stride if it is named.
            if str(given["aggregation_strategy"]).lower() == "none":
                del given["aggregation_strategy"]
        return Item(partial(str, text), given, len(text))

    def _gather(self, wants_words: bool, text: str, *arguments: Any, **options: Any) -> Any:
        """Return the tokens of one window."""
        self._pause()
        tokens = self.own.gather_pre_entities(text, *arguments, **options)
        # Except with WordPiece, the pipeline's own idea of a word is whatever has no space in it.
        return _as_whole_words(text, tokens) if wants_words else tokens

    def _call(self, inputs: Any, parameters: Json) -> list[Any]:
        wants_words, pipeline = parameters.pop("whole_words", False), private_copy(self.own)
        pipeline.gather_pre_entities = partial(self._gather, wants_words)
        texts = list(filter(None, inputs))
        results = iter(call_pipeline(pipeline, texts, parameters) if texts else ())
        found: list[Any] = [next(results) if text else [] for text in inputs]
        if wants_words:
            for text, entities in zip(inputs, found, strict=True):
                for entity in entities:
                    entity["word"] = text[entity["start"] : entity["end"]]
        return found
