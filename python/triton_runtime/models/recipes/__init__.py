"""Making a Triton model of what a source holds. Each recipe is a file."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from triton_runtime.base.files import require_plain_name
from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.base.walk import with_steps
from triton_runtime.models.recipes import onnx, triton, vllm
from triton_runtime.models.recipes.layout import Layout, Recipe, Tools
from triton_runtime.models.sources.listing import Absent, Listing, SourceFile
from triton_runtime.models.store.origin import Origin
from triton_runtime.repository.config import read_config
from triton_runtime.repository.model import Model
from triton_runtime.repository.target import NEWEST, Target

log = logging.getLogger(__name__)

# The first that recognises a source wins.
RECIPES = (triton.RECIPE, vllm.RECIPE, onnx.RECIPE)
CONFIG = "config.pbtxt"


def lay_out(name: str, listing: Listing, tools: Tools, recipes: Sequence[Recipe]) -> Layout:
    """Raises Absent if the listing holds no model for `name`."""
    for recipe in recipes:
        if layout := recipe.lay_out(name, listing, tools):
            return replace(layout, recipe=recipe.id)
    raise Absent(
        f"{listing.origin.url} has {', '.join(f'no {recipe.sign}' for recipe in recipes)}. "
        "Export the model to ONNX, or give a folder in Triton's layout."
    )


def _repaired(name: str, layout: Layout, tools: Tools) -> tuple[Layout, list[str]]:
    """Undo what saving and uploading did to it. Also returns its steps.

    Other faults are left for the validation, which says more about them.
    """
    source = layout.files.get(CONFIG)
    if not isinstance(source, SourceFile) or source.size > MAX_TEXT_BYTES:
        return layout, []
    model = Model(Path(name), Target(NEWEST), tools.download(source))
    read_config(model)
    if model.config is None:
        return layout, []
    if model.rewrite:
        layout = replace(layout, files=layout.files | {CONFIG: model.rewrite.content})
    has_version = any(path.isdecimal() for path in layout.directories)
    if not has_version:  # Buckets and git hold no empty directory.
        named = [str(n) for n in model.config.version_policy.specific.versions if n >= 0]
        layout = replace(layout, empty_directories=layout.empty_directories.union(named or ["1"]))
    return layout, model.step_names


def plan(
    name: str,
    origin: Origin,
    tools: Tools,
    wants_step: Callable[[str, Origin], bool] = lambda *_: True,
) -> dict[str, Layout]:
    """By name, with steps before what uses them. A step that the source lacks is left out."""
    tools = replace(tools, list_files=cache(tools.list_files))
    layouts = {name: lay_out(name, tools.list_files(origin), tools, RECIPES)}

    def steps_of(model: str) -> Iterator[str]:
        layouts[model], steps = _repaired(model, layouts[model], tools)
        listing, has_steps = layouts[model].listing, layouts[model].is_one_of_many
        for step in steps:
            require_plain_name(step, f"the step {step!r} of {model}")
            place = listing.origin if has_steps else listing.origin.beside(step)
            if step not in layouts and wants_step(step, place):
                try:
                    own = listing if has_steps else tools.list_files(place)
                    layouts[step] = lay_out(step, own, tools, [triton.RECIPE])
                except Absent as error:
                    log.debug("no step %s: %s", step, error)
                else:
                    yield step

    return {model: layouts[model] for model in with_steps([name], steps_of)}
