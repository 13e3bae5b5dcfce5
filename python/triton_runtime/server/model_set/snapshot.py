"""A model's files as they are now, in a form that later edits do not change.

Triton reads a model again whenever it or a stub restarts. With a snapshot, it then finds the
content that last loaded, whatever has happened to the user's files since.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.files import SYSTEM_DIRECTORIES, stamp
from triton_runtime.models.store.shelf import Copy, Directory, File, Link, Tree
from triton_runtime.repository.requirements import PACKAGES

# A file up to this size is compared by its content, so that touching it reloads nothing.
READ_BYTES = 2**16
# What editors, version control and macOS leave.
LITTER = re.compile(
    r".*~|\..*\.sw[a-z]|\.#.*|#.*#|\._.*|\.DS_Store|\.git|\.ipynb_checkpoints", re.S
)


def edition(status: os.stat_result) -> str:
    """Return what changes when a file is written, and not when it gains a hard link."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


@dataclass(frozen=True)
class LargeFile(Link):
    """A file that is too large to copy. A hard link outlasts its removal or replacement."""

    edition: str

    def create(self, path: Path) -> None:
        # A read-only file may be the model store's, whose cache of hashes a new link would void.
        if Path(self.target).stat().st_mode & stat.S_IWUSR:
            try:
                return path.hardlink_to(self.target)
            except OSError:  # It is on another file system, or is another user's.
                pass
        return super().create(path)


def _is_environment(directory: Path) -> bool:
    """Return whether it holds Python packages: thousands of files, which nobody edits."""
    return directory.name == PACKAGES or (directory / "bin/activate").exists()


def _is_litter(name: str) -> bool:
    return name in SYSTEM_DIRECTORIES or bool(LITTER.fullmatch(name))


def files_under(root: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files and directories that matter to a model, through links."""
    if root.resolve() in _above or not root.is_dir() or _is_environment(root):
        return
    for path in sorted(root.iterdir()):
        if not _is_litter(path.name) and path.exists():
            yield path
            yield from files_under(path, (*_above, root.resolve()))


def _expanded(tree: Tree, immutable: Sequence[Path]) -> tuple[Tree, dict[str, Path]]:
    """Split a tree into what can stay as it is, and the files that may still be edited."""
    fixed: Tree = {}
    files: dict[str, Path] = {}

    def add(name: str, path: Path) -> None:
        real = path.resolve()
        if path.is_dir() and not _is_environment(path):
            fixed[name] = Directory()
        elif path.is_file() and not any(map(real.is_relative_to, immutable)):
            files[name] = real
        else:
            fixed[name] = Link(real)

    for name, item in tree.items():
        if any(map(_is_litter, name.split("/"))):
            continue
        if isinstance(item, Copy):
            files[name] = item.source
        elif not isinstance(item, Link):
            fixed[name] = item
        elif any(map((target := Path(item.target)).is_relative_to, immutable)):
            fixed[name] = Link(target)
        else:
            add(name, target)
            for path in files_under(target):
                add(f"{name}/{path.relative_to(target)}", path)
    return fixed, files


def _copied(sizes: dict[str, int], budget: int) -> set[str]:
    """Choose the files to copy. The smallest come first, since those are the code and configs."""
    chosen = set()
    for name in sorted(sizes, key=lambda name: (sizes[name], name)):
        if (budget := budget - sizes[name]) < 0:
            break
        chosen.add(name)
    # ONNX Runtime wants a graph's data in the graph's real directory.
    with_links = {Path(name).parent for name in sizes.keys() - chosen}
    with_graphs = {Path(name).parent for name in sizes if name.endswith(".onnx")}
    mixed = with_links & with_graphs
    return {name for name in chosen if Path(name).parent not in mixed or ".onnx" not in name}


def take_snapshot(tree: Tree, immutable: Sequence[Path], budget: int) -> Tree:
    """Return the tree with copies in place of its links, up to `budget` bytes of them.

    What is below one of the `immutable` directories needs no copy.
    """
    snapshot, files = _expanded(tree, immutable)
    statuses = {name: path.stat() for name, path in files.items()}
    copied = _copied({name: status.st_size for name, status in statuses.items()}, budget)
    for name, path in files.items():
        status = statuses[name]
        if name not in copied:
            snapshot[name] = LargeFile(path, edition(status))
        elif status.st_size <= READ_BYTES:
            snapshot[name] = File(path.read_bytes(), bool(status.st_mode & stat.S_IXUSR))
        else:
            snapshot[name] = Copy(path, edition(status) if status.st_nlink > 1 else stamp(status))
    return snapshot


def without_hard_links(snapshot: Tree) -> Tree:
    """Return the snapshot as one that leaves the user's files wholly untouched."""
    return {
        name: Link(item.target) if isinstance(item, LargeFile) else item
        for name, item in snapshot.items()
    }
