"""Making a Triton model of what a source holds. Each recipe is a file."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from triton_runtime.base.files import require_plain_name
from triton_runtime.base.tasks import GENERATION, TENSORS
from triton_runtime.base.text import MAX_TEXT_BYTES, encode_text
from triton_runtime.base.walk import with_steps
from triton_runtime.models.recipes import onnx, transformers, triton, vllm
from triton_runtime.models.recipes.layout import Layout, Recipe, Tools
from triton_runtime.models.sources.listing import Absent, Listing, SourceFile
from triton_runtime.models.store.origin import Origin, is_confined
from triton_runtime.models.store.records import Choices
from triton_runtime.repository import requirements
from triton_runtime.repository.backends import ARTIFACTS, backend_named
from triton_runtime.repository.config import read_config
from triton_runtime.repository.model import Model
from triton_runtime.repository.requirements import ENVIRONMENT, MODEL_DIRECTORY, REQUIREMENTS
from triton_runtime.repository.schema import schema
from triton_runtime.repository.target import NEWEST, Target

log = logging.getLogger(__name__)

# The first that recognises a source wins.
RECIPES = (triton.RECIPE, vllm.RECIPE, onnx.RECIPE, transformers.RECIPE)
CONFIG = "config.pbtxt"


def lay_out(name: str, listing: Listing, tools: Tools, recipes: Sequence[Recipe]) -> Layout:
    """Raises Absent if the listing holds no model for `name`."""
    for recipe in recipes:
        if layout := recipe.lay_out(name, listing, tools):
            return replace(layout, recipe=layout.recipe or recipe.id)
    raise Absent(
        f"{listing.origin.url} has {', '.join(f'no {recipe.sign}' for recipe in recipes)}. "
        "Export the model to ONNX, or give a folder in Triton's layout."
    )


def _first_model(name: str, listing: Listing, tools: Tools) -> Layout:
    """Lay out the model that was asked for.

    Only a model that is stored or pinned already comes with no choice. It stays what it was, which
    is an LLM or a raw graph wherever the source can be one.
    """
    given, url = tools.choices.given, listing.origin.url
    if tools.choices.task == TENSORS:
        recipes: Sequence[Recipe] = (triton.RECIPE, onnx.RECIPE)
    elif given:
        recipes = (triton.RECIPE, transformers.RECIPE, vllm.RECIPE, onnx.RECIPE)
    else:
        recipes = RECIPES
    layout = lay_out(name, listing, tools, recipes)
    if tools.choices.task == TENSORS and layout.recipe == onnx.RECIPE.id:
        layout = replace(layout, recipe=replace(onnx.RECIPE.id, choices=Choices(TENSORS)))
    is_met = {("task", "auto"), ("task", GENERATION if layout.backend == "vllm" else TENSORS)}
    unmet = [] if layout.preparation else [pair for pair in given.items() if pair not in is_met]
    for option, value in unmet:
        message = f"{url} is no transformers model, so the {option} {value} has no effect."
        tools.report_unused(option, message)
    return layout


def _has_requirements(layout: Layout, config: Any, target: Target) -> bool:
    has_code = any(re.fullmatch(r"\d+/[^/]+\.py", path) for path in layout.files)
    named = (backend for backend, found in ARTIFACTS if found.platform == (config.platform or None))
    backend = next(named, backend_named(config.backend or "python"))
    has_use = (has_code and backend.runs_model_code) or backend.needs_own_packages(target)
    return REQUIREMENTS in layout.files and requirements.are_wanted(config, has_use)


def _with_shared_environment(name: str, layout: Layout, model: Model, tools: Tools) -> Layout:
    """One that lies beside the model, for several to use, moves in. Its files are stored once."""
    beside = f"{MODEL_DIRECTORY}/../"
    typed, listing = model.parameter(ENVIRONMENT) or "", layout.listing
    if not (typed.startswith(beside) and is_confined(path := typed[len(beside) :].rstrip("/"))):
        return layout
    own = replace(listing.origin, path=f"{listing.origin.path}/{name}".lstrip("/"))
    found = tools.list_files((own if layout.is_one_of_many else listing.origin).beside(path))
    home = f"environment/{PurePosixPath(path).name}"
    files = {home if found.is_one_file else f"{home}/{p}": file for p, file in found.files.items()}
    config = encode_text(model.text.replace(typed, f"{MODEL_DIRECTORY}/{home}"))
    return replace(layout, files={**layout.files, **files, CONFIG: config})


def _repaired(name: str, layout: Layout, tools: Tools) -> tuple[Layout, list[str]]:
    """Undo what saving and uploading did to it. Also returns its steps.

    Other faults are left for the validation, which says more about them.
    """
    source = layout.files.get(CONFIG)
    if source is None:  # A Python model may complete its own config.
        has_requirements = _has_requirements(layout, schema().ModelConfig(), tools.target)
        return replace(layout, has_requirements=has_requirements), []
    if not isinstance(source, SourceFile) or source.size > MAX_TEXT_BYTES:
        return layout, []
    model = Model(Path(name), Target(NEWEST), tools.download(source))
    read_config(model)
    if model.config is None:
        return layout, []
    if model.rewrite:
        layout = replace(layout, files=layout.files | {CONFIG: model.rewrite.content})
    layout = _with_shared_environment(name, layout, model, tools)
    layout = replace(layout, has_requirements=_has_requirements(layout, model.config, tools.target))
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
    layouts = {name: _first_model(name, tools.list_files(origin), tools)}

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
