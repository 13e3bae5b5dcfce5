"""Making a Triton model of what a source holds. Each recipe is a file."""

from collections.abc import Sequence
from dataclasses import replace

from triton_runtime.models.recipes import onnx, triton, vllm
from triton_runtime.models.recipes.layout import Layout, Recipe, Tools
from triton_runtime.models.sources.listing import Absent, Listing

# The first that recognises a source wins.
RECIPES = (triton.RECIPE, vllm.RECIPE, onnx.RECIPE)


def lay_out(name: str, listing: Listing, tools: Tools, recipes: Sequence[Recipe]) -> Layout:
    """Raises Absent if the listing holds no model for `name`."""
    for recipe in recipes:
        if layout := recipe.lay_out(name, listing, tools):
            return replace(layout, recipe=recipe.id)
    raise Absent(
        f"{listing.origin.url} has {', '.join(f'no {recipe.sign}' for recipe in recipes)}. "
        "Export the model to ONNX, or give a folder in Triton's layout."
    )
