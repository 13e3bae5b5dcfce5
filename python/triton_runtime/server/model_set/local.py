"""A model in the user's own directory, with the few changes that Triton needs to load it."""

import os
import re
from pathlib import Path

from triton_runtime.base.text import encode_text
from triton_runtime.models.recipes.layout import Layout
from triton_runtime.models.store.shelf import (
    Directory,
    File,
    Link,
    Shelved,
    Tree,
    label_files,
    mirror_model,
)
from triton_runtime.repository.model import Model
from triton_runtime.repository.requirements import MODEL_DIRECTORY


def _renamed(model: Model, name: str) -> str:
    """Return the config's text, with the name that the model is served under."""
    lines = model.text.split("\n")
    if name != model.name and (number := model.lines.get(("name",))):
        own = re.compile(r"""\bname\s*:\s*("[^"]*"|'[^']*')""")
        lines[number - 1] = own.sub(f'name: "{name}"', lines[number - 1], 1)
    return "\n".join(lines)


def _refers_outside(model: Model) -> bool:
    return f"{MODEL_DIRECTORY}/../" in model.text


def content_of(model: Model, name: str) -> Shelved:
    """Return the model's own directory if that can be served as it is, and otherwise a tree."""
    config = _renamed(model, name)
    lacks_version = model.steps and not model.versions  # Git keeps no empty directory.
    has_links = any((model.path / name).is_symlink() for name in label_files(model.config_path))
    is_changed = model.rewrite or config != model.text or _refers_outside(model)
    if not (lacks_version or has_links or is_changed):
        return model.path.absolute()
    tree = mirror_model(model.path)
    if lacks_version:
        tree["1"] = Directory()
    # What lies beside the model does not lie beside our directory of it.
    beside = os.fsdecode(model.path.resolve().parent).replace("\\", "\\\\").replace('"', '\\"')
    config = config.replace(f"{MODEL_DIRECTORY}/../", f"{beside}/")
    if model.config and is_changed:
        tree[str(model.config_path.relative_to(model.path))] = File(encode_text(config))
    return tree


def content_of_layout(layout: Layout) -> Tree:
    """Return what a recipe has made of local files, where it added no more than a config."""
    tree: Tree = dict.fromkeys(layout.directories, Directory())
    tree |= {path: Link(Path(file.name).resolve()) for path, file in layout.fetched.items()}
    return tree | {path: File(content) for path, content in layout.written.items()}
