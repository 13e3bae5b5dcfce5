"""Listing and choosing among the models of every repository that uses the store."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import directories_in
from triton_runtime.models.store import history
from triton_runtime.models.store.models import LEDGER, RUN_REPOSITORIES, ModelStore
from triton_runtime.models.store.records import Ledger, Record

log = logging.getLogger(__name__)

# A repository of `run` has this file while it holds every model of its source.
COMPLETE = ".complete"


@dataclass(frozen=True)
class StoredModel:
    """A model in one of the repositories that use the store."""

    name: str
    record: Record
    repository: Path
    ledger: Path
    is_published: bool
    """Whether its files are to be found in the repository, and not only in the store."""
    is_from_run: bool
    """Whether `run` or a director fetched it."""
    is_reachable: bool = True
    """False if its repository had another path, as after a move or in another container."""

    @property
    def repository_label(self) -> str:
        """The repository as `models list` shows it, and as `--repository` takes it."""
        if self.is_from_run:
            return f"{RUN_REPOSITORIES}/{self.repository.name}"
        return str(self.repository)


@dataclass(frozen=True)
class Inventory:
    """Everything that the store has published."""

    models: list[StoredModel]
    """Those of the current repository come first."""
    unreadable_ledgers: list[Path]


def own_models(store: ModelStore) -> dict[str, StoredModel]:
    """Return the models of the store's current repository, by name."""
    ledger, is_from_run = store.state / LEDGER, store.is_for_run
    return {
        name: StoredModel(name, record, store.repository, ledger, True, is_from_run)
        for name, record in store.records().items()
    }


def _other_models(store: ModelStore, path: Path, known: Mapping[Path, Path]) -> list[StoredModel]:
    """Return a ledger's models. Its repository may be gone, moved, or in another container."""
    ledger = Ledger.read(path)
    other = store.for_repository(known.get(path.parent, Path(ledger.repository)))
    is_reachable = other.state == path.parent
    records = other.records() if is_reachable else ledger.records
    stored = other.stored() if is_reachable else {}
    return [
        StoredModel(
            name,
            record,
            other.repository,
            path,
            is_published=name in stored and other.has_entry(name),
            is_from_run=other.is_for_run,
            is_reachable=is_reachable,
        )
        for name, record in records.items()
    ]


def read_inventory(store: ModelStore) -> Inventory:
    """Read the ledger of every repository. It takes no lock."""
    models, unreadable = list(own_models(store).values()), []
    # These move with the store, which leaves their ledgers with the old path.
    fetched = directories_in(store.root / RUN_REPOSITORIES).values()
    known = {store.for_repository(repository).state: repository for repository in fetched}
    for path in sorted(set(store.repositories.glob(f"*/{LEDGER}")) - {store.state / LEDGER}):
        try:
            models += _other_models(store, path, known)
        except (Error, OSError):
            unreadable.append(path)
    return Inventory(models, unreadable)


def _is_in(model: StoredModel, repository: str) -> bool:
    """Return whether a model is in the repository that the user has named."""
    if repository == RUN_REPOSITORIES:
        return model.is_from_run
    if repository.rstrip("/") == model.repository_label:
        return True
    return Path(repository).expanduser().resolve() == model.repository.resolve()


def _ambiguity(name: str, matches: Sequence[StoredModel]) -> Error:
    """Return the error that lists the models of one name, each with the option that picks it."""
    lines = [f"{len(matches)} models are called {name}. Choose one with its option:"]
    for model in sorted(matches, key=lambda model: model.repository_label):
        current = model.record.current
        details = [current.sha256[:12], f"from {current.origin.url}"]
        if current.recipe:
            details += [f"--{key} {value}" for key, value in current.recipe.choices.given.items()]
        lines.append(f"--repository {shlex.quote(model.repository_label)} ({' '.join(details)})")
    return Error("\n".join(lines))


def _not_found(store: ModelStore, name: str, where: str | None, names: Sequence[str]) -> Error:
    """Return the error for a name that no model has."""
    place = f" in {where}" if where else ""
    hint = did_you_mean(name, names) or (
        " See triton-runtime models list, and check TRITON_MODEL_STATE_DIR."
    )
    return Error(f"the model store {store.root} has published no {name!r}{place}.{hint}")


def find_owner(store: ModelStore, name: str, repository: str | None = None) -> ModelStore:
    """Return the store as the repository sees it whose model of this name is to be changed.

    Unless `repository` names one, that is the current repository, or else one of `run`. Any other
    must be named, because a server may follow it and a removal cannot be undone there.
    """
    if repository is None and name in store.records():
        return store
    models = read_inventory(store).models
    if repository is not None:
        models = [model for model in models if _is_in(model, repository)]
    matches = [model for model in models if model.name == name]
    if not matches:
        raise _not_found(store, name, repository, [model.name for model in models])
    # A path that has been used again after a move has two ledgers.
    matches = [model for model in matches if model.is_reachable] or matches
    if len(matches) > 1:
        raise _ambiguity(name, matches)
    (model,) = matches
    if not model.is_reachable:
        raise Error(
            f"{name} is in {model.repository}, which has moved or is in another container. Run "
            f"this there. If that repository is gone for good, delete {model.ledger.parent}."
        )
    if repository is None:
        if not model.is_from_run:
            raise Error(
                f"{name} is not in {store.repository}, but in another repository. To change it "
                f"there, add --repository {shlex.quote(model.repository_label)}."
            )
        log.info("using the %s in %s.", name, model.repository_label)
    return store.for_repository(model.repository)


def remove(store: ModelStore, name: str) -> None:
    """Remove a model. If `run` fetched it, the next `run` of its source fetches that again."""
    history.remove(store, name, store.repository / COMPLETE if store.is_for_run else None)


def forget_fetched(store: ModelStore) -> None:
    """Remove every model that `run` fetched. `gc` then frees the files that no server has."""
    repositories = set(directories_in(store.root / RUN_REPOSITORIES).values())
    # A directory that was deleted by hand has left its ledger, which keeps the files.
    for model in read_inventory(store).models:
        if model.is_from_run and model.is_reachable:
            repositories.add(model.repository)
    for repository in sorted(repositories):
        own = store.for_repository(repository)
        (repository / COMPLETE).unlink(missing_ok=True)
        records = own.records()
        with_steps = (member for name in records for member in own.with_steps(name, records))
        for name in reversed(dict.fromkeys(with_steps)):
            history.remove(own, name)
