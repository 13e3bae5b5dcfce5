"""Find the selected model, check it, and write the env file and the provenance."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked, write_atomically
from triton_runtime.host.installation import PROVENANCE
from triton_runtime.models.resolve.search import Found, Search
from triton_runtime.models.store import envfile
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.manifest import Manifest
from triton_runtime.models.store.provenance import Provenance
from triton_runtime.models.store.selection import Selection, select
from triton_runtime.repository.model import Model

log = logging.getLogger(__name__)


def _provenance(search: Search, name: str, found: Found, models: Sequence[Model]) -> Provenance:
    sha256 = found.accepted.sha256 if found.accepted else None
    made = Provenance.of(found.source, found.repository / name, found.generation, sha256, models)
    provenance = replace(made, resolved_repository=str(found.repository))  # The name may be empty.
    if found.source != "flox":
        return provenance
    return provenance.continuing(search.installation.packages / PROVENANCE / f"{name}.json")


def _record(search: Search, selection: Selection, found: Found, models: Sequence[Model]) -> None:
    provenance = _provenance(search, selection.model or "", found, models)
    write_atomically(selection.state_file(".provenance.json"), provenance.encode())
    variables = {
        "TRITON_MODEL": selection.model or "",
        "TRITON_MODEL_REPOSITORY": str(found.repository),
        "_TRITON_RESOLVED_PATH": provenance.resolved_path,
        "_TRITON_RESOLVED_VIA": found.source,
        "_TRITON_BACKENDS_DETECTED": ",".join(provenance.backends_detected),
        "_TRITON_VERSIONS": ",".join(map(str, provenance.versions)),
    }
    envfile.write(selection.env_file, variables)
    names = ", ".join(model.name for model in models)
    log.info("resolved %s in %s (%s)", names or "nothing", found.repository, found.source)


def _every_model(search: Search, repository: Path) -> list[Model]:
    if search.judge.settings.sha256:
        raise Error("TRITON_MODEL_SHA256 is the hash of one model. Set TRITON_MODEL to its name.")
    stored = search.updater.refresh_all()
    models = [m for m in search.judge.read(repository, None).models.values() if not m.is_clutter]
    for model in models:
        if model.name not in stored:
            search.judge.probe(model)
    if not models:
        log.warning("%s has no models. Is TRITON_MODEL_REPOSITORY right?", repository)
    return models


@contextmanager
def _selected(search: Search) -> Iterator[Selection]:
    selection = select(search.choice, search.installation)
    selection.repository.mkdir(parents=True, exist_ok=True)
    with locked(selection.state_file(".lock"), search.store.settings.lock_timeout):
        yield selection


def _find(search: Search, selection: Selection, name: str) -> Found:
    return search.find(name, Digests(selection.state_file(".digests.json")))


def find_model(search: Search, name: str) -> tuple[dict[str, Manifest], Provenance]:
    """What `resolve` would choose, without making it what the next server serves."""
    with _selected(search) as selection:
        found = _find(search, selection, name)
    assert found.accepted
    return found.accepted.manifests, _provenance(search, name, found, [found.accepted.model])


def resolve(search: Search) -> Path:
    """Return the env file's path. On failure, an earlier env file stays as it was."""
    with _selected(search) as selection:
        if selection.model:
            found = _find(search, selection, selection.model)
            _record(search, selection, found, [found.accepted.model] if found.accepted else [])
        else:
            models = _every_model(search, selection.repository)
            _record(search, selection, Found("local", selection.repository), models)
    return selection.env_file
