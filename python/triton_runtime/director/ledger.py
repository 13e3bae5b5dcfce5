"""What each instance should have loaded, and for whom.

Only the router writes it. An instance reads it after a restart, and so needs no router to recover.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.formats import Format
from triton_runtime.director.config import Config, Placement

log = logging.getLogger(__name__)

PROFILE, MODEL, ON_DEMAND = "profile", "model", "on-demand"
FORMAT = Format(1)


@dataclass(frozen=True, order=True)
class Holder:
    """A profile, or a model that was loaded by its name or by a request for it."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass
class Holdings:
    path: Path
    holdings: dict[Holder, Placement] = field(default_factory=dict)
    """With the steps of ensembles."""

    @classmethod
    def read(cls, config: Config) -> "Holdings":
        path = config.state / "loaded.json"
        try:
            entries = FORMAT.read(path)["holders"] if path.exists() else []
            return cls(path, {Holder(e["kind"], e["name"]): dict(e["models"]) for e in entries})
        except (KeyError, TypeError, ValueError):
            raise Error(f"{path} is damaged. Remove it, and load your profiles again.") from None

    def holders(self, instance: str, model: str) -> list[Holder]:
        return sorted(who for who, held in self.holdings.items() if model in held.get(instance, ()))

    def models(self, instance: str) -> set[str]:
        return {model for held in self.holdings.values() for model in held.get(instance, ())}

    def record(self, changes: Mapping[Holder, Placement]) -> None:
        """An empty placement removes its holder. Nothing changes unless the file does."""
        holdings = {who: held for who, held in {**self.holdings, **changes}.items() if held}
        if holdings != self.holdings:
            entries = [{**vars(who), "models": held} for who, held in holdings.items()]
            FORMAT.write(self.path, {"holders": entries})
            self.holdings = holdings


def wanted_on(config: Config, instance: str) -> set[str]:
    try:
        return Holdings.read(config).models(instance)
    except (Error, OSError) as error:
        log.warning("%s", error)
        return set()
