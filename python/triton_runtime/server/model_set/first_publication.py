"""Filling the repository for a Triton that is about to start, with no instance pool to ask."""

from collections.abc import Collection
from pathlib import Path

from triton_runtime.base.errors import raise_any
from triton_runtime.server.model_set import ModelSet, Offer


def publish_links(models: ModelSet) -> dict[str, Offer]:
    """Show every model through links to its own files, ready for a check. Return them."""
    offers, repository = models.offered(), models.repository
    prepared = {name: models.prepared(name, offers, is_announced=True) for name in offers}
    with repository.lock():
        repository.publish({name: models.linked(name, offer) for name, offer in prepared.items()})
    return prepared


def publish_snapshots(models: ModelSet, prepared: dict[str, Offer]) -> None:
    """Make these models' snapshots their last good content.

    A deployment that serves in place keeps those to fall back on, and gives Triton the originals.
    """
    repository, in_place = models.repository, models.deployment.serves_in_place
    targets: dict[str, Path] = {}
    with repository.lock():
        records = {}
        for name, offer in prepared.items():
            is_linked = in_place and offer.entry.can_link
            records[name] = models.build(name, models.candidate(offer), not in_place)
            if not is_linked:
                targets[name] = repository.path_of(name, records[name])
            elif isinstance(offer.entry.content, Path):
                targets[name] = offer.entry.content
        repository.point(targets)
        repository.record(records)


def publish_missing(models: ModelSet, names: Collection[str]) -> None:
    """Publish those of a director's models that have no last good content, from their sources."""
    missing = [name for name in names if not (models.repository.directory / name).is_dir()]
    if not missing:
        return
    problems, offers = models.refresh(missing), models.offered()
    found = (name for name in missing if name not in problems)
    publish_snapshots(models, {name: models.prepared(name, offers) for name in found})
    raise_any(problems.values())
