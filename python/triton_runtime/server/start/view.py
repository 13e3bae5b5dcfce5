"""Checking a repository before Triton sees it, and hiding the faults that have one meaning."""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.installation import Installation
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.owners import NIX_STORE
from triton_runtime.host.target import remembering
from triton_runtime.models.assemble.models import ServedModels
from triton_runtime.models.store.shelf import File, Shelf, Shelved, mirror_model
from triton_runtime.repository.findings import Finding
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import Repository, read_repository
from triton_runtime.settings import Engine, ModelChoice, load

log = logging.getLogger(__name__)


def _content(model: Model, source: Path | None) -> Shelved:
    path = source / model.name if source else model.path
    if model.rewrite is None:
        return path.absolute()
    name = str(model.rewrite.path.relative_to(model.path))
    return mirror_model(path) | {name: File(model.rewrite.content)}


def publish_view(
    repository: Repository,
    views: Path,
    instead: Mapping[str, Shelved] | None = None,
    source: Path | None = None,
) -> Path:
    """Return a clean view of the repository, or of `source`, which is a snapshot of it."""
    shelf = Shelf(views / hashlib.sha256(os.fsencode(repository.path)).hexdigest()[:12])
    models = [model for model in repository.models.values() if not model.is_clutter]
    with shelf.lock():
        contents = {model.name: _content(model, source) for model in models}
        shelf.sync(contents | dict(instead or {}))
    return shelf.directory


def _fail(summary: str, findings: Sequence[Finding]) -> Error:
    return Error("\n".join([*map(str, findings), summary]))


def loaded_at_start(repository: Repository, invocation: Invocation) -> list[Model]:
    names = repository.models if invocation.loads_all else invocation.values("--load-model")
    return repository.with_steps(names)


def snapshot_of(
    path: Path, installation: Installation, flags: Invocation, environment: Mapping[str, str]
) -> Path | None:
    """Return the server's own copy of the repository, if an update could change that.

    Poll mode asks to follow upgrades of models, but a bundle's go together with its backends.
    """
    if flags.control_mode == "poll" and not installation.bundle_prefix:
        return None
    engine, chosen = load(Engine, environment), load(ModelChoice, environment).model
    served = ServedModels(installation, engine, chosen).in_place_of(path)
    return None if served == path else served


def repository_to_serve(
    path: Path, installation: Installation, flags: Invocation, snapshot: Path | None = None
) -> Repository:
    """Check the repository, and return it at its own path, its snapshot's or a clean view's.

    It raises if a needed model cannot load. `flags` has the control mode and the user's own flags.
    """
    target = remembering(installation)
    target = replace(
        target,
        backends=None if flags.values("--backend-directory") else target.backends,
        has_other_models=bool(flags.repositories),
        must_serve=True,
        config_name=flags.last("--model-config-name"),
    )
    repository = read_repository(path, target)
    loads_all, needed = flags.loads_all, loaded_at_start(repository, flags)

    if flags.control_mode == "none" and not flags.repositories and not repository.models:
        raise Error(
            f"{path} has no models, and this control mode loads none later. Add one, correct "
            "TRITON_MODEL_REPOSITORY, or set TRITON_MODEL_CONTROL_MODE to poll or explicit."
        )
    blocking = [finding for model in needed for finding in model.blockers]
    blocking += repository.own_findings if loads_all else []
    if not (loads_all or flags.repositories):
        absent = set(flags.values("--load-model")) - repository.models.keys()
        blocking += read_repository(path, target, sorted(absent)).own_findings
    hanging = [model.stub_hang for model in needed if model.stub_hang]
    if hanging or (blocking and flags.exits_on_error):
        advice = "Triton was not started. TRITON_SERVE_CHECK=false starts it regardless."
        raise _fail(advice, list(dict.fromkeys(blocking + hanging)))

    shown = (model for model in repository.models.values() if loads_all or not model.is_clutter)
    hidden = [found for model in shown for found in model.hidden]
    if hidden and flags.control_mode == "poll":
        raise _fail(
            "poll mode must watch the repository itself, so these cannot be hidden. Run "
            f"triton-runtime check --fix on {path}, and move out what is not a model.",
            hidden,
        )
    for finding in repository.findings:
        log.warning("%s", finding)
    if not hidden:
        return replace(repository, path=snapshot or path)
    views = installation.cache() / "views"
    if snapshot and not snapshot.is_relative_to(NIX_STORE):
        views = snapshot.parent / "views"  # It then goes with the snapshot.
    view = publish_view(repository, views, source=snapshot)
    log.warning("serving %s, a clean view of %s. Restart to pick up changes.", view, path)
    return replace(repository, path=view)
