"""Which models may load at the same time.

vLLM measures its GPU's free memory as it starts, so it would be charged for whatever else loads
meanwhile. Such a model loads alone, after the others.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from triton_runtime.base.text import decode_text
from triton_runtime.base.walk import with_steps

# From the config's text, since the parser would add a third to the supervisor's memory.
VLLM = re.compile(r"""(?m)^[^#\n]*\bbackend\s*:\s*["']vllm["']""")
STEP = re.compile(r"""\bmodel_name\s*:\s*["']([^"'\n/]+)""")


class LoadOrder(NamedTuple):
    together: list[str]
    one_by_one: list[str]
    """The language models and their ensembles, with each step before its ensemble."""


def _config_text(repositories: Sequence[Path], model: str) -> str:
    for repository in repositories:
        with suppress(OSError):
            return decode_text((repository / model / "config.pbtxt").read_bytes())
    return ""


def load_order(repositories: Sequence[Path], models: Iterable[str]) -> LoadOrder:
    names, texts = list(models), dict[str, str]()

    def steps_of(model: str) -> list[str]:
        texts[model] = _config_text(repositories, model)
        return STEP.findall(texts[model])

    alone: list[str] = []
    for model in with_steps(names, steps_of):
        if VLLM.search(texts[model]) or not set(alone).isdisjoint(STEP.findall(texts[model])):
            alone.append(model)
    together = [model for model in names if model not in alone]
    return LoadOrder(together, [model for model in alone if model in names])
