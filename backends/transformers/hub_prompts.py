"""The prompts that a model's config gives, in addition to those in the model's own files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from triton_backend.config import ConfigError, Parameters

PROMPTS, DEFAULT_PROMPT_NAME = "prompts", "default_prompt_name"


def _parse(text: str) -> dict[str, str]:
    """Read the parameter `prompts`, which is a JSON object of names and texts."""
    try:
        texts = json.loads(text)
        json.dumps(texts, ensure_ascii=False).encode()  # A tokenizer fails on half a surrogate.
    except (ValueError, RecursionError):
        texts = None
    if not (isinstance(texts, dict) and all(isinstance(one, str) for one in texts.values())):
        cause = f"the parameter {PROMPTS} is not a JSON object of names and texts."
        raise ConfigError(f'{cause} Write it as {{"query": "query: "}}.')
    return texts


@dataclass(frozen=True)
class Prompts:
    """Prompts by name, and the name of the one for a request that asks for none."""

    texts: Mapping[str, str] = field(default_factory=dict)
    default_name: str | None = None

    @classmethod
    def from_parameters(cls, parameters: Parameters) -> "Prompts":
        """Read the prompts of a config."""
        return cls(_parse(parameters.get(PROMPTS, "{}")), parameters.get(DEFAULT_PROMPT_NAME))

    def over(self, own: "Prompts") -> "Prompts":
        """Lay these over a model's own, as sentence-transformers does with its arguments."""
        texts = {**own.texts, **self.texts}
        if self.default_name is None:
            return Prompts(texts, own.default_name)
        if self.default_name not in texts:
            cause = f"the parameter {DEFAULT_PROMPT_NAME} is {self.default_name!r}."
            known = f"Use {' or '.join(texts)}, or add" if texts else "Add"
            raise ConfigError(f"{cause} {known} a prompt of that name to the parameter {PROMPTS}.")
        return Prompts(texts, self.default_name)


NO_PROMPTS = Prompts()
