"""Trying each source in turn."""

import logging
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.host.installation import Installation
from triton_runtime.models.add.accept import Accepted, Judge
from triton_runtime.models.assemble.models import assemble_models
from triton_runtime.models.resolve import origins
from triton_runtime.models.resolve.updater import Updater
from triton_runtime.models.sources import flox
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.records import Generation, Record
from triton_runtime.settings import Engine, ModelChoice

log = logging.getLogger(__name__)

STORED = "stored"


@dataclass(frozen=True)
class Found:
    source: str
    repository: Path
    accepted: Accepted | None = None
    generation: Generation | None = None


@dataclass(frozen=True)
class Search:
    choice: ModelChoice
    installation: Installation
    store: ModelStore
    judge: Judge
    updater: Updater

    def assemble(self, engine: Engine) -> None:
        """Outside Flox, no hook has done it."""
        is_needed = self.choice.repository is None or "flox" in self.choice.sources
        if is_needed and self.installation.settings.flox_cache is None:
            assemble_models(self.installation, engine, self.choice.model)

    def find(self, name: str, digests: Digests) -> Found:
        """The first source with a valid copy."""
        sources = list(dict.fromkeys(self.choice.sources))
        record = self.store.stored().get(name)
        origin = record and origins.followed(name, record, self.choice)
        if record and origin and (record.is_held or {"local", origin.source} & set(sources)):
            # The copy that we have takes the place of `local`, and speaks for its own source.
            first = next((i for i, source in enumerate(sources) if source != "flox"), len(sources))
            rest = [] if record.is_held or record.was_added else sources[first:]
            sources[first:] = [STORED, *(s for s in rest if s not in ("local", origin.source))]
        reasons = []
        for source in sources:
            try:
                if source == STORED and origin:
                    return self._from_store(self.updater.refresh(name, origin))
                return self._from(source, name, record, digests)
            except (Error, OSError) as error:
                title = origin.source if source == STORED and origin else source
                reasons += [f"{title}: {line}" for line in describe(error)]
                log.debug("%s: %s", title, error)
        raise Error("\n".join([f"no source has a usable TRITON_MODEL {name!r}.", *reasons]))

    def _from(self, source: str, name: str, record: Record | None, digests: Digests) -> Found:
        if source in origins.REMOTE_SOURCES:
            origin = origins.configured(source, name, self.choice)
            return self._from_store(self.updater.fetch(name, origin))
        if source == "local" and record:
            raise Error(f"its copy is from {record.origin.url}, and the settings ask for another.")
        repository = (
            flox.find(name, self.installation) if source == "flox" else self.store.repository
        )
        accepted = self.judge.accept(repository, name, digests)
        digests.forget_unused()
        digests.save()
        return Found(source, repository, accepted)

    def _from_store(self, fetched: tuple[Accepted, Generation]) -> Found:
        return Found(fetched[1].origin.source, self.store.repository, *fetched)
