"""Text to token ids, cut where sentence-transformers would cut it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import tokenizers
from hub_folder import Folder, Json

from triton_backend.batches import BadRequest
from triton_backend.config import ConfigError

# So generous that ordinary text this long has passed the limit.
CHARACTERS_A_TOKEN = 16
BERTS_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}


class Tokens(NamedTuple):
    ids: Sequence[int]
    type_ids: Sequence[int]
    unpooled: int = 0
    """How many at its start are a prompt that pooling leaves out."""


def _from_vocabulary(folder: Folder) -> Json:
    """BERT's tokenizer, for a repository from before tokenizer.json."""
    lines = (folder.path / "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
    ids = {token: number for number, token in enumerate(lines)}
    given = folder.read("special_tokens_map.json") | folder.tokenizer_config
    named = {role: given.get(f"{role}_token") or usual for role, usual in BERTS_TOKENS.items()}
    own = {role: one["content"] if isinstance(one, dict) else one for role, one in named.items()}
    added = {token: ids[token] for token in own.values() if token in ids}
    added |= folder.read("added_tokens.json")
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": token in own.values(), **plain}
            for token, number in sorted(added.items(), key=lambda pair: pair[1])
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": given.get("tokenize_chinese_chars", True),
            "strip_accents": given.get("strip_accents"),
            "lowercase": given.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            **{role: [own[role], ids[own[role]]] for role in ("sep", "cls")},
        },
        "model": {
            "type": "WordPiece",
            "unk_token": own["unk"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


def definition_in(folder: Folder) -> Json:
    if (folder.path / "tokenizer.json").exists():
        return dict(folder.read("tokenizer.json"))
    if not (folder.path / "vocab.txt").exists():
        raise ConfigError(f"{folder.path} has no tokenizer.json or vocab.txt. Add one.")
    return _from_vocabulary(folder)


class Tokenizer:
    def __init__(self, definition: Json, folder: Folder) -> None:
        self.limit = folder.max_tokens
        side = folder.tokenizer_config.get("truncation_side", "right")
        self._keeps_end = side == "left"
        if folder.encoder_config.get("do_lower_case"):
            steps = [{"type": "Lowercase"}, *filter(None, [definition.get("normalizer")])]
            definition = definition | {"normalizer": {"type": "Sequence", "normalizers": steps}}
        # Through JSON, because the ways to set these differ before and after tokenizers 1.0.
        cut = {"max_length": self.limit, "strategy": "LongestFirst", "direction": side.title()}
        definition = definition | {"padding": None, "truncation": cut | {"stride": 0}}
        own: Any = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self._own = own.compile() if hasattr(own, "compile") else own
        self._size = self._own.get_vocab_size()
        bare, framed = self._own.encode("a", add_special_tokens=False).ids, self.ids("a")
        start = framed.index(bare[0])
        self._opening, self._closing = framed[:start], framed[start + len(bare) :]

    def ids(self, text: str) -> list[int]:
        return list(self._own.encode(text).ids)

    def prefix_length(self, prompt: str) -> int:
        return len(self.ids(prompt)) - bool(self._closing)

    def _shortened(self, text: str) -> str:
        """A part that gives the same tokens. Tokenising megabytes would hold up every request."""
        size = CHARACTERS_A_TOKEN * self.limit

        def part(length: int) -> str:
            return text[-length:] if self._keeps_end else text[:length]

        while 2 * size < len(text) and len(self.ids(part(size))) < self.limit:
            size *= 2
        return part(2 * size)

    def encode(self, *columns: Sequence[str], unpooled: int = 0) -> list[Tokens]:
        """Single texts, or pairs from two columns."""
        texts = [list(map(self._shortened, column)) for column in columns]
        inputs = texts[0] if len(texts) == 1 else list(zip(*texts, strict=True))
        return [Tokens(one.ids, one.type_ids, unpooled) for one in self._own.encode_batch(inputs)]

    def framed(self, text: str) -> Tokens:
        """From a JSON array of ids, which may have the special tokens or lack them."""
        try:
            ids = json.loads(text)
        except (ValueError, RecursionError):
            ids = None
        if not (isinstance(ids, list) and ids and all(type(one) is int for one in ids)):
            raise BadRequest("a token array is empty, or holds something other than numbers.")
        if stray := [one for one in ids if not 0 <= one < self._size]:
            raise BadRequest(f"there is no token {stray[0]}. This model has 0 to {self._size - 1}.")
        if ids[: len(self._opening)] == self._opening:
            is_closed = self._closing and ids[-len(self._closing) :] == self._closing
            ids = ids[len(self._opening) : -len(self._closing) if is_closed else None]
        room = self.limit - len(self._opening) - len(self._closing)
        ids = [*self._opening, *(ids[-room:] if self._keeps_end else ids[:room]), *self._closing]
        return Tokens(ids, [0] * len(ids))
