"""Variables that were meant for us, and that we would not read."""

import re
from collections.abc import Iterator, Mapping

from triton_runtime.base.errors import closest
from triton_runtime.settings import GROUPS, declarations

PREFIX = "TRITON_"
CLOSE_ENOUGH = 0.8

# What Kubernetes injects for a service named triton or triton-anything.
SERVICE_LINK = re.compile(r"_(SERVICE_(HOST|PORT(_\w+)?)|PORT_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?)$")
# What NVIDIA's images, the Triton compiler that vLLM uses, and our own probe set.
OTHERS = re.compile(r"TRITON_(SERVER_(VERSION|USER|[CG]PU_\w+)|(CACHE|DUMP)_DIR|VALIDATE_\w+)")


def _guess(name: str, known: set[str]) -> str | None:
    prefix, _, rest = name.upper().partition("_")
    if sorted(prefix) != sorted("TRITON"):
        return None
    # Without the prefix, which would make any two names look alike.
    endings = sorted(variable.removeprefix(PREFIX) for variable in known)
    alike = (ending for ending in endings if _is_variant(rest, ending))
    guess = closest(rest, endings, CLOSE_ENOUGH) or min(alike, key=_plainness, default=None)
    return guess and PREFIX + guess


def _is_variant(typed: str, ending: str) -> bool:
    """With letters swapped, words left out, or the last word cut short."""
    has_its_words = set(typed.split("_")) <= set(ending.split("_"))
    is_cut = "_" in typed and ending.startswith(typed)
    return sorted(typed) == sorted(ending) or has_its_words or is_cut


def _plainness(ending: str) -> tuple[int, bool]:
    return ending.count("_"), not ending.startswith("HTTP")


def misspellings(environment: Mapping[str, str]) -> Iterator[str]:
    declared = (found.variable for group in GROUPS for found in declarations(group).values())
    known = {variable for variable in declared if variable.startswith(PREFIX)}
    for name, value in sorted(environment.items()):
        is_injected = SERVICE_LINK.search(name) or re.match(r"(tcp|udp|sctp)://", value)
        if name in known or is_injected or OTHERS.fullmatch(name):
            continue
        if guess := _guess(name, known):
            yield f"{name} is not a setting. Did you mean {guess}?"
