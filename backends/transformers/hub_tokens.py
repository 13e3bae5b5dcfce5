"""Text to token ids, cut where sentence-transformers would cut it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import tokenizers
from hub_engine import Text, Vocabulary, shortened
from hub_folder import Folder, Json

from triton_backend.config import ConfigError

BERTS_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}


class Tokens(NamedTuple):
    ids: Sequence[int]
    type_ids: Sequence[int]
    is_truncated: bool
    unpooled: int = 0
    """How many at its start are a prompt that pooling leaves out."""

    @property
    def length(self) -> int:
        return len(self.ids)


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
        saved_side = (definition.get("truncation") or {}).get("direction", "right").lower()
        self.truncation_side: str = folder.tokenizer_config.get("truncation_side", saved_side)
        if folder.encoder_config.get("do_lower_case"):
            steps = [{"type": "Lowercase"}, *filter(None, [definition.get("normalizer")])]
            definition = definition | {"normalizer": {"type": "Sequence", "normalizers": steps}}
        # Through JSON, because the ways to turn these off differ before and after tokenizers 1.0.
        definition = definition | {"padding": None, "truncation": None}
        own: Any = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self._own = own.compile() if hasattr(own, "compile") else own
        size, framed = self._own.get_vocab_size(), list(self._own.encode("a").ids)
        self.vocabulary = Vocabulary.of(size, self.bare_ids("a"), framed)

    def bare_ids(self, text: str) -> list[int]:
        return list(self._own.encode(text, add_special_tokens=False).ids)

    def prefix_length(self, prompt: str) -> int:
        return len(self._own.encode(prompt).ids) - bool(self.vocabulary.closing)

    def _cut(self, text: Text, limit: int, side: str) -> Any:
        if truncation := getattr(tokenizers, "Truncation", None):  # From tokenizers 1.0.
            return self._own.encode_batch([text], truncation=truncation(limit, direction=side))[0]
        self._own.enable_truncation(limit, direction=side)
        try:
            return self._own.encode_batch([text])[0]
        finally:
            self._own.no_truncation()

    def encode(self, texts: Sequence[Text], limit: int, side: str, unpooled: int) -> list[Tokens]:
        """Tokenise the texts, and cut from one side of each that is over the limit."""
        texts = [shortened(text, limit, side, self.bare_ids) for text in texts]
        encoded = []
        for text, whole in zip(texts, self._own.encode_batch(texts), strict=True):
            if len(ids := whole.ids) <= limit:
                encoded.append(Tokens(ids, whole.type_ids, False, unpooled))
            else:
                cut = self._cut(text, limit, side)
                encoded.append(Tokens(cut.ids, cut.type_ids, True, unpooled))
        return encoded
