"""The server that a repository is checked for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

Version = tuple[int, int]

OLDEST: Version = (2, 51)
"""The default server, and the oldest whose rules we know."""
NEWEST: Version = (2, 999)


class Card(NamedTuple):
    """A GPU's memory, in bytes."""

    total: int
    free: int


def parse_version(text: str) -> Version | None:
    found = re.fullmatch(r"v?(2)\.([0-9]{1,3})(\.[0-9]+\S*)?", text.strip())
    return (int(found[1]), int(found[2])) if found else None


@dataclass(frozen=True)
class Target:
    version: Version = OLDEST
    backends: Mapping[str, bool] | None = None
    """Whether each installed backend runs in the Python stub. None when we cannot know."""
    has_gpu: bool | None = None
    cards: Sequence[Card] = ()
    """The GPUs that it must fit, if it is to be served here and now."""
    homes: Mapping[str, Path] = field(default_factory=dict)
    """The directory of each installed backend."""
    must_serve: bool = False
    """Whether this host is to load it. One that only stores or ships a model needs no backend."""
    is_from_pip: bool = False
    installs_requirements: bool = False
    """Whether whatever serves a model will first install its requirements.txt."""
    quotes_paths: bool = False
    """Whether a model's path reaches its stub whole, as with our Python backend and commands."""
    has_utf8_stub: bool = False
    """Whether the stub can import from a path outside ASCII, which NVIDIA's own cannot."""
    library_path: Sequence[Path] = ()
    """Where the server would find a library by its name alone."""
    has_other_models: bool = False
    """Whether an ensemble's steps may come from elsewhere."""
    opens_artifacts: bool = True
    memory: Path | None = None
    """Where to remember what model files hold."""
    config_name: str | None = None
    """Triton's --model-config-name: empty for none, and None if we cannot know."""
    destination: Path | None = None
    """The repository that Triton will read, if the models are not in it yet."""
    template_backends: Path | None = None
    """Set to read config.pbtxt.template as assembly would, with this backend directory."""
