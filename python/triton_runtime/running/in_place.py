"""A model of the user's own, as an entry of our private repository."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.files import is_hidden, stamp
from triton_runtime.base.text import encode_text
from triton_runtime.models.recipes.layout import Layout
from triton_runtime.models.store.shelf import (
    Copy,
    Directory,
    File,
    Link,
    Shelved,
    Tree,
    label_files,
    mirror_model,
)
from triton_runtime.repository.model import Model
from triton_runtime.repository.requirements import MODEL_DIRECTORY, PACKAGES

# A larger file is weights, which would take too long to copy at every edit.
COPIED_BYTES = 2**22


@dataclass(frozen=True)
class _StampedLink(Link):
    """It differs once its file does, so that Triton gets a fresh directory and reloads."""

    stamp: str


def _is_whole(directory: Path) -> bool:
    """An environment has thousands of files, which nobody edits."""
    return directory.name == PACKAGES or (directory / "bin/activate").exists()


def files_under(root: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """With its directories, and without what editors and Python leave."""
    if root.resolve() in _above or not root.is_dir() or _is_whole(root):
        return
    for path in sorted(root.iterdir()):
        if not (is_hidden(path.name) or path.name.endswith("~") or not path.exists()):
            yield path
            yield from files_under(path, (*_above, root.resolve()))


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _edition(path: Path) -> str:
    """A stored file's ctime moves whenever another model gains or loses a link to it."""
    status = path.stat()
    return stamp(status).rpartition(":")[0] if status.st_nlink > 1 else stamp(status)


def _frozen(path: Path) -> Directory | Link | Copy:
    if path.is_dir():
        return Link(path.resolve()) if _is_whole(path) else Directory()
    # ONNX Runtime wants a graph's data in the graph's real directory.
    together = path.parent.iterdir() if path.suffix == ".onnx" else [path]
    is_small = path.is_file() and all(_size(one) <= COPIED_BYTES for one in together)
    return (Copy if is_small else _StampedLink)(path.resolve(), _edition(path))


def _config(model: Model, name: str) -> str:
    """With the name that it is served under."""
    lines = model.text.split("\n")
    if name != model.name and (number := model.lines.get(("name",))):
        own = re.compile(r"""\bname\s*:\s*("[^"]*"|'[^']*')""")
        lines[number - 1] = own.sub(f'name: "{name}"', lines[number - 1], 1)
    return "\n".join(lines)


def entry_for(model: Model, name: str, is_watched: bool) -> Shelved:
    """A link if it can be. A watched one is a copy, so that a broken edit never reaches Triton."""
    config = _config(model, name)
    lacks_version = model.steps and not model.versions  # Git keeps no empty directory.
    has_links = any((model.path / name).is_symlink() for name in label_files(model.config_path))
    if not (is_watched or lacks_version or has_links or model.rewrite or config != model.text):
        return model.path.absolute()
    tree: Tree = {} if is_watched else mirror_model(model.path)
    tree |= {"1": Directory()} if lacks_version else {}
    for path in files_under(model.path) if is_watched else ():
        tree[str(path.relative_to(model.path))] = _frozen(path)
    # What lies beside the model does not lie beside our directory of it.
    beside = os.fsdecode(model.path.resolve().parent).replace("\\", "\\\\").replace('"', '\\"')
    config = config.replace(f"{MODEL_DIRECTORY}/../", f"{beside}/")
    if model.config and (model.rewrite or config != model.text):
        own = str(model.config_path.relative_to(model.path))
        tree[own] = File(encode_text(config))
    return tree


def entry_of_layout(layout: Layout) -> Tree:
    """For what a recipe has made of local files, with no more than a config added."""
    tree: Tree = dict.fromkeys(layout.directories, Directory())
    tree |= {path: _frozen(Path(file.name)) for path, file in layout.fetched.items()}
    return tree | {path: File(content) for path, content in layout.written.items()}
