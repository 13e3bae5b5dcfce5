"""What embedding, reranking and classifying text ask of the library that runs the model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from triton_backend.batches import BadRequest

Array = NDArray[Any]
Text = str | tuple[str, str]
"""One text, or a pair that the model reads together."""

QUERY, DOCUMENT = "query", "document"
# So generous that ordinary text this long has passed the limit.
CHARACTERS_A_TOKEN = 16
# A tokenizer needs over 100 bytes for each.
MAX_CHARACTERS = 2**20
# OpenAI's tokenizers give these ids to single characters, so one of them alone proves nothing.
BYTE_TOKENS = 256


class TextOptions(NamedTuple):
    """How a request's texts become tokens."""

    prompt: str = ""
    role: str | None = None
    """QUERY or DOCUMENT. A model may give each its own length, template or modules."""
    side: str | None = None
    """The end that a long text loses. None leaves that to the model."""


class Encoded(Protocol):
    """A text that an engine has made ready to run."""

    @property
    def length(self) -> int:
        """The number of tokens that will be run."""

    @property
    def is_truncated(self) -> bool: ...


class Vocabulary(NamedTuple):
    size: int
    opening: list[int]
    """The special tokens before each text."""
    closing: list[int]
    """The special tokens after each text."""

    @classmethod
    def of(cls, size: int, bare: list[int], framed: list[int]) -> "Vocabulary":
        """Find the special tokens from one text's ids, without them and with them."""
        start = framed.index(bare[0])
        return cls(size, framed[:start], framed[start + len(bare) :])

    def frames(self, ids: list[int]) -> bool:
        """Return whether the special tokens at an array's ends show that it is this model's."""
        marks = [*self.opening, *self.closing]
        if not marks or (len(marks) == 1 and marks[0] < BYTE_TOKENS):
            return False
        return [*ids[: len(self.opening)], *ids[len(ids) - len(self.closing) :]] == marks


class TextEngine(Protocol):
    prompts: Mapping[str, str]
    default_prompt_name: str | None
    truncation_side: str
    vocabulary: Vocabulary | None
    """None if the model cannot be given token ids."""

    def limit(self, role: str | None) -> int | None:
        """Return the most tokens that the model reads, or None if it reads any number."""

    def needs_tokens(self, role: str | None) -> bool:
        """Return whether the model has no answer for a text that gives no token."""

    def bare_ids(self, text: str) -> list[int]:
        """Return all of a text's token ids, with no special token."""

    def encode(self, texts: Sequence[Text], options: TextOptions) -> Sequence[Encoded]:
        """Tokenise the texts, and cut each at the limit."""

    def from_ids(self, ids: list[int], is_truncated: bool) -> Encoded:
        """Take ids that have their special tokens and are within the limit."""

    def run(self, items: Sequence[Any]) -> Sequence[Array]:
        """Return each item's embedding, or its scores before any activation."""

    def activate(self, scores: Array) -> Array:
        """Apply a reranker's own activation function."""


def require_readable(length: int, most: int = MAX_CHARACTERS) -> None:
    """Refuse a text of this length, if all of it would have to be tokenised."""
    if length > most:
        raise BadRequest(f"a text is over this model's limit of {most} characters. Split it.")


def shortened(text: Text, limit: int, side: str, bare_ids: Callable[[str], list[int]]) -> Text:
    """Return a part that is cut to the same tokens. Tokenising megabytes would hold others up."""
    size = CHARACTERS_A_TOKEN * limit

    def part(whole: str, length: int) -> str:
        return whole[-length:] if side == "left" else whole[:length]

    def shorten(whole: str) -> str:
        length = size
        while 2 * length < len(whole) and len(bare_ids(part(whole, length))) <= limit:
            length *= 2
            require_readable(length, max(size, MAX_CHARACTERS))
        return part(whole, 2 * length)

    if isinstance(text, str):
        return shorten(text)
    return shorten(text[0]), shorten(text[1])
