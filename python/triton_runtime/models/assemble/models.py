"""Assembling the model repository."""

import logging
import threading
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Problems
from triton_runtime.base.files import names_in, require_plain_name
from triton_runtime.host.installation import Installation
from triton_runtime.host.owners import NIX_STORE
from triton_runtime.models.assemble import weights
from triton_runtime.models.store.shelf import File, Shelf, Shelved, Tree, mirror_model
from triton_runtime.models.store.snapshots import Snapshots
from triton_runtime.repository import template
from triton_runtime.settings import Engine, load

log = logging.getLogger(__name__)

ON_REQUEST = "gpu"
"""A directory of models that need a GPU or a download, and so must not stop every start."""


def _is_model(path: Path) -> bool:
    signs = ("config.pbtxt", template.TEMPLATE, weights.DEFAULTS)
    if any(name in signs or name[0].isdigit() for name in names_in(path)):
        return True
    # Some packages keep their weights in a Hugging Face cache beside the model.
    if path.name not in ("hub", ON_REQUEST):
        log.warning("%s is left out: it has no config.pbtxt and no version such as 1/.", path)
    return False


def _tree(source: Path, backends: Path) -> Tree:
    tree = mirror_model(source)
    if tree.pop(template.TEMPLATE, None):
        tree["config.pbtxt"] = File(template.expand(source, backends))
    return tree


def _content(
    source: Path, is_packaged: bool, backends: Path, shelf: Shelf, engine: Engine
) -> Shelved:
    if weights.is_weights_only(source):
        return weights.servable(source, _tree(source, backends), engine)
    if is_packaged or (source / template.TEMPLATE).exists():
        return _tree(source, backends)
    # A project's model is linked whole, so that edits to it are live.
    name, whole = source.name, source.resolve()
    if not shelf.owns(name) or shelf.has(name, whole):
        return whole
    # It replaces another, whose newer times would make Triton ignore it. Show it as new once.
    tree = _tree(source, backends)
    return whole if shelf.has(name, tree) else tree


def assemble_models(
    installation: Installation, engine: Engine | None = None, chosen: str | None = None
) -> Path:
    """Return the repository. Nothing changes if any model is at fault."""
    engine = engine or load(Engine, {})
    installation.claim_cache()
    shelf = Shelf(installation.assembled_models)
    own = [root / "models" for root in installation.projects]
    parents = [*(packaged := installation.packaged_models), *own]
    backends = installation.settings.backend_directory or installation.assembled_backends
    optional = [parent / ON_REQUEST for parent in own]

    def qualifies(path: Path) -> bool:
        return (path.parent not in optional or path.name == chosen) and _is_model(path)

    with shelf.lock():
        contents, problems = {}, Problems()
        sources = shelf.discover(parents + optional, qualifies)
        for name, source in sources.items():
            with problems.gather():
                require_plain_name(source.name, repr(str(source)))
                is_packaged = source.parent in packaged
                contents[name] = _content(source, is_packaged, backends, shelf, engine)
        problems.raise_any()
        shelf.sync(contents)
        of_release = [name for name, source in sources.items() if source.parent in packaged]
        Snapshots(shelf).note_assembly(installation.real_homes, of_release)
    return shelf.directory


class ServedModels:
    """The assembled models as one server sees them: those of the release that it started with."""

    def __init__(self, installation: Installation, engine: Engine, chosen: str | None) -> None:
        self._installation, self._engine, self._chosen = installation, engine, chosen
        self._snapshot: Path | None = None
        self._lock = threading.Lock()

    def _assemble(self) -> Path:
        return assemble_models(self._installation, self._engine, self._chosen)

    def _is_installed(self) -> bool:
        return replace(self._installation).real_homes == self._installation.real_homes

    def in_place_of(self, repository: Path) -> Path:
        """Return the directory to serve, which is `repository` unless an update can change that."""
        installation = self._installation
        if repository.resolve().is_relative_to(NIX_STORE):  # Such as a profile's share/models.
            return repository.resolve()
        if not (installation.release and installation.is_assembled(repository, "models")):
            return repository
        with self._lock:
            if self._snapshot is None:
                snapshots = Snapshots(Shelf(installation.assembled_models))
                self._snapshot = snapshots.take(installation.real_homes, self._assemble)
            return self._snapshot

    def assembled(self) -> Path:
        """Assemble the models again, unless another release is installed, and return them."""
        if self._is_installed():
            self._assemble()
        return self.in_place_of(self._installation.assembled_models)

    def upgrade(self) -> None:
        """Move to the release that is installed now."""
        with self._lock:
            if not self._is_installed():
                self._installation, self._snapshot = replace(self._installation), None
