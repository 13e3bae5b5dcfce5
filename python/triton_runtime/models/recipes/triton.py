"""A model that is in Triton's layout already, by itself or in a repository."""

import re

from triton_runtime.base.errors import did_you_mean
from triton_runtime.models.recipes.layout import Layout, Recipe, Tools
from triton_runtime.models.sources.listing import Absent, Listing
from triton_runtime.models.store.records import RecipeId
from triton_runtime.repository.backends import ARTIFACTS
from triton_runtime.repository.findings import names_text

NAMES = "|".join(re.escape(artifact.name) for _, artifact in ARTIFACTS)
MODEL_SIGN = re.compile(
    rf"(?:([^/]+)/)?(?:config\.pbtxt|configs/[^/]+\.pbtxt|\d+/(?:{NAMES})(?:/.*)?)"
)


def _as_it_is(listing: Listing, prefix: str) -> Layout:
    def inside(path: str) -> bool:
        return path.startswith(prefix)

    files = {p.removeprefix(prefix): file for p, file in listing.files.items() if inside(p)}
    directories = (path.removeprefix(prefix) for path in filter(inside, listing.directories))
    return Layout(listing, dict(files), frozenset(directories), is_one_of_many=bool(prefix))


def models_in(listing: Listing) -> set[str]:
    """The names of its folders that are models, and "" if it is one itself."""
    signs = () if listing.is_one_file else filter(None, map(MODEL_SIGN.fullmatch, listing.files))
    return {found[1] or "" for found in signs}


def _lay_out(name: str, listing: Listing, _tools: Tools) -> Layout | None:
    if not (models := models_in(listing)):
        return None
    if "" in models:
        return _as_it_is(listing, "")
    if name in models:
        return _as_it_is(listing, f"{name}/")
    hint = did_you_mean(name, models) or " Use one of those names, or add its folder's path."
    known = names_text(sorted(models))
    raise Absent(f"{listing.origin.url} has the models {known}, and not {name!r}.{hint}")


RECIPE = Recipe(RecipeId("triton", 1), "config.pbtxt", _lay_out)
