"""The settings of a director's clients."""

from dataclasses import dataclass
from pathlib import Path

from triton_runtime.settings.declare import setting
from triton_runtime.settings.kinds import ENDPOINT, PATH

DEFAULT_ADDRESS = "127.0.0.1:7990"


@dataclass(frozen=True, eq=False, repr=False)
class Director:
    """A director's clients"""

    url: str | None = setting(
        "TRITON_DIRECTOR_URL",
        ENDPOINT,
        None,
        "Where `triton-infer`, `triton-chat`, `triton-test` and `director` send requests. Without "
        "it, `director` uses port 7990 on loopback",
    )
    repository: Path | None = setting(
        "TRITON_MODEL_REPO", PATH, None, "Its repository, for `director load` to check a profile"
    )
