"""What each instance should have loaded, and for whom.

The instance pool writes it. A supervisor reads it after a restart, and so recovers by itself.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.formats import Format
from triton_runtime.deployment import Deployment, Placement

log = logging.getLogger(__name__)

DEPLOYMENT, PROFILE, MODEL, ON_DEMAND = "deployment", "profile", "model", "on-demand"
FORMAT = Format(1)


@dataclass(frozen=True, order=True)
class Holder:
    """Why models are loaded: for a profile, or as the deployment, an operator or a request asks."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()


@dataclass
class Ledger:
    path: Path
    holdings: dict[Holder, Placement] = field(default_factory=dict)
    """With the steps of ensembles."""

    @classmethod
    def read(cls, deployment: Deployment) -> "Ledger":
        path = deployment.state / "loaded.json"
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


def wanted_on(deployment: Deployment, instance: str) -> set[str]:
    """Return the models that an instance should have loaded now."""
    try:
        return Ledger.read(deployment).models(instance)
    except (Error, OSError) as error:
        log.warning("%s", error)
        return set()
