"""What the store has published."""

import logging
from collections.abc import Sequence
from dataclasses import fields

from triton_runtime.base.errors import Error
from triton_runtime.base.files import size_text
from triton_runtime.base.text import Json, table
from triton_runtime.models.store.inventory import StoredModel, read_inventory
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.records import Choices

log = logging.getLogger(__name__)


def _state(store: ModelStore, model: StoredModel) -> str:
    """Return the word for what the model's repository has under its name."""
    if not model.is_reachable:
        return "unreachable"
    owner = store.for_repository(model.repository)
    if owner.is_foreign(model.name, model.record):
        return "replaced"
    if not owner.has_entry(model.name):
        return "missing"
    return "held" if model.record.is_held else "published"


def _size(store: ModelStore, model: StoredModel) -> int | None:
    """Return a model's bytes, or None if its manifest is damaged, which must hide no other."""
    try:
        return store.manifest(model.record.current.sha256).size
    except Error as error:
        log.warning("%s: %s", model.name, error)
        return None


def summary(store: ModelStore, model: StoredModel) -> Json:
    """Return a model's fields, as `--json` prints them."""
    current = model.record.current
    return {
        "name": model.name,
        "state": _state(store, model),
        "sha256": current.sha256,
        "size": _size(store, model),
        "source": current.origin.source,
        "url": current.origin.url,
        "commit": current.origin.commit,
        "recipe": current.recipe and current.recipe.fields(),
        "published_at": current.published_at,
        "earlier": [generation.sha256 for generation in reversed(model.record.generations[:-1])],
        "repository": model.repository_label,
        "fetched_by_run": model.is_from_run,
    }


def summaries(store: ModelStore) -> list[Json]:
    """Return the fields of every model in the store, the current repository's first."""
    inventory = read_inventory(store)
    for path in inventory.unreadable_ledgers:
        log.warning("%s cannot be read, so its repository's models are left out.", path)

    def order(model: StoredModel) -> tuple[bool, str, str]:
        return model.ledger.parent != store.state, model.name, model.repository_label

    return [summary(store, model) for model in sorted(inventory.models, key=order)]


def _distinguishing_options(model: Json, models: Sequence[Json]) -> str:
    """Return the options in which a model differs from others that have the same source."""
    recipes = [other["recipe"] or {} for other in models if other["url"] == model["url"]]
    names = [field.name for field in fields(Choices)]
    differing = [name for name in names if len({recipe.get(name) for recipe in recipes}) > 1]
    own = model["recipe"] or {}
    return " ".join(f"{name}={own.get(name, 'default')}" for name in differing)


def as_table(models: Sequence[Json]) -> str:
    """Return the summaries as a table. It has a column of options only if some differ."""
    options = [_distinguishing_options(model, models) for model in models]
    last_heading = "OPTIONS" if any(options) else ""
    rows = [("NAME", "STATE", "HASH", "SIZE", "SOURCE", "REPOSITORY", last_heading)]
    for model, own_options in zip(models, options, strict=True):
        size = "unknown" if model["size"] is None else size_text(model["size"])
        start = (model["name"], model["state"], model["sha256"][:12], size)
        rows.append((*start, model["url"], model["repository"], own_options))
    return table(rows)
