"""Where the settings say that a model is, and trying each source in turn."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.host.installation import Installation
from triton_runtime.models.add.accept import Accepted, Judge
from triton_runtime.models.assemble.models import assemble_models
from triton_runtime.models.resolve.updater import Updater
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.origin import HUB_SOURCES, Origin
from triton_runtime.models.store.records import Generation, Record
from triton_runtime.models.store.shelf import Shelf
from triton_runtime.settings import Engine, ModelChoice

log = logging.getLogger(__name__)

STORED = "stored"
REMOTE_SOURCES = ("r2", *HUB_SOURCES)


@dataclass(frozen=True)
class Found:
    source: str
    repository: Path
    accepted: Accepted | None = None
    generation: Generation | None = None


def _configured(source: str, name: str, choice: ModelChoice) -> Origin:
    if source == "r2":
        if choice.bucket is None or choice.prefix is None:
            raise Error("R2_BUCKET and R2_MODELS_PREFIX are not both set.")
        bucket = choice.bucket.removeprefix("s3://").rstrip("/")
        return Origin.in_bucket(bucket, f"{choice.prefix}/{name}")
    if not (choice.model_id or choice.organization):
        raise Error("neither TRITON_MODEL_ID nor TRITON_MODEL_ORG is set.")
    repo = choice.model_id or f"{choice.organization}/{name}"
    return Origin.on_hub(source, repo, choice.revision)


def _as_asked(origin: Origin, choice: ModelChoice) -> Origin:
    """By the variables that describe this one model, which alone can overrule `models add`."""
    if not origin.is_on_hub:
        return origin
    revision = choice.revision or origin.revision
    return replace(origin, root=choice.model_id or origin.root, revision=revision)


def _followed(name: str, record: Record, choice: ModelChoice) -> Origin | None:
    """Where a stored model's updates come from. None if the settings now ask for another."""
    origin, named = record.origin, []
    if record.is_held:
        return origin
    for source in () if record.was_added else set(choice.sources) & set(REMOTE_SOURCES):
        with suppress(Error):
            named.append(_configured(source, name, choice))
    same = [found for found in named or [_as_asked(origin, choice)] if found.same_place(origin)]
    if origin.source in (found.source for found in same):
        return origin
    return same[0] if same else None


def _packaged(model: str, installation: Installation) -> Path:
    """The assembled copy, because the package's own may hold a raw template."""
    if not installation.packaged_model(model):
        raise Error(f"no package in {installation.packaged_models[0]} has it.")
    assembled = installation.assembled_models
    if not Shelf(assembled).owns(model):
        if (assembled / model).exists():
            raise Error(f"{assembled / model} hides the package's. Remove it to use that one.")
        raise Error("its package is not assembled. Run triton-setup-models.")
    return assembled


@dataclass(frozen=True)
class Search:
    choice: ModelChoice
    installation: Installation
    store: ModelStore
    judge: Judge
    updater: Updater

    def assemble(self, engine: Engine) -> None:
        """Under Flox, the hook has done it."""
        is_needed = self.choice.repository is None or "flox" in self.choice.sources
        is_done = self.installation.is_under_flox and self.installation.assembled_models.exists()
        if is_needed and not is_done:
            assemble_models(self.installation, engine, self.choice.model)

    def find(self, name: str, digests: Digests) -> Found:
        """The first source with a valid copy."""
        sources = list(dict.fromkeys(self.choice.sources))
        record = self.store.stored().get(name)
        origin = record and _followed(name, record, self.choice)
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
        if source in REMOTE_SOURCES:
            origin = _configured(source, name, self.choice)
            return self._from_store(self.updater.fetch(name, origin))
        if source == "local" and record:
            raise Error(f"its copy is from {record.origin.url}, and the settings ask for another.")
        is_packaged = source == "flox"
        repository = _packaged(name, self.installation) if is_packaged else self.store.repository
        accepted = self.judge.accept(repository, name, digests)
        digests.forget_unused()
        digests.save()
        return Found(source, repository, accepted)

    def _from_store(self, fetched: tuple[Accepted, Generation]) -> Found:
        return Found(fetched[1].origin.source, self.store.repository, *fetched)
