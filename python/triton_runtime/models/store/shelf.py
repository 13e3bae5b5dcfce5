"""Assembled directories: each entry is a tree of links, or a link to the user's own directory."""

import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in, locked, names_in, replacing, stamp
from triton_runtime.models.store.entries import Entries

log = logging.getLogger(__name__)

STATE = ".assembled/v1"


@dataclass(frozen=True)
class Directory:
    def create(self, path: Path) -> None:
        path.mkdir(exist_ok=True)


@dataclass(frozen=True)
class Link:
    target: Path | str
    """Text where there are thousands, since making a Path takes longer than finding the file."""

    def create(self, path: Path) -> None:
        path.symlink_to(self.target)


@dataclass(frozen=True)
class File:
    content: bytes
    executable: bool = False

    def create(self, path: Path) -> None:
        path.touch(0o777 if self.executable else 0o666)
        path.write_bytes(self.content)
        path.chmod(path.stat().st_mode & ~0o222)


@dataclass(frozen=True)
class Copy:
    source: Path
    stamp: str

    @classmethod
    def of(cls, source: Path) -> "Copy":
        return cls(source.resolve(), stamp(source.stat()))

    def create(self, path: Path) -> None:
        shutil.copy(self.source, path)
        path.chmod(path.stat().st_mode & ~0o222)


Tree = dict[str, Directory | Link | File | Copy]
"""A directory to build, by relative path."""

Shelved = Tree | Path
"""What to publish: a tree, or an existing directory as it is."""


def mirror(source: Path, depth: int = 1) -> Tree:
    """Real directories down to `depth`, and links below that.

    Links hold resolved paths. That makes Flox's three shapes of directory one shape, and makes a
    package upgrade show as a change even when `$FLOX_ENV` keeps its name.
    """
    return dict(_mirrored(str(source), os.path.realpath(source), depth))


def mirror_model(source: Path) -> Tree:
    """Triton tells an update by the times of the model's and its versions' directories.

    Label files are copies, since from release 26.02 it refuses one that leads out of the model.
    """
    tree = mirror(source, depth=2)
    configs = (name for name in tree if name.endswith((".pbtxt", ".pbtxt.template")))
    for name in {name for config in configs for name in label_files(source / config)} & tree.keys():
        tree[name] = Copy.of(source / name) if (source / name).is_file() else tree[name]
    return tree


def label_files(config: Path) -> list[str]:
    """From its text, since an activation cannot wait for the parser to be imported."""
    with suppress(OSError):
        found = re.findall(rb"""label_filename\s*:\s*["']([^"'\n]+)""", config.read_bytes())
        return [os.path.normpath(os.fsdecode(name).lstrip("/")) for name in found]
    return []


def _mirrored(shown: str, real: str, depth: int) -> Iterator[tuple[str, Directory | Link]]:
    for entry in list(os.scandir(real)):
        path, place = entry.path, f"{shown}/{entry.name}"
        if entry.is_symlink():
            try:
                path = os.path.realpath(path, strict=True)
            except OSError:
                raise Error(f"{place} is a broken link. Repair or remove it.") from None
        if depth > 1 and entry.is_dir():
            yield entry.name, Directory()
            for name, item in _mirrored(place, path, depth - 1):
                yield f"{entry.name}/{name}", item
        else:
            yield entry.name, Link(path)


def fingerprint(tree: Tree) -> str:
    """Return a hash that differs whenever the tree would be built differently."""
    return hashlib.sha256(ascii(sorted(tree.items())).encode()).hexdigest()[:16]


def create_generation(home: Path, tree: Tree) -> Path:
    """Build a tree in a new directory, since Triton reloads a model only if that is newer."""
    generation = home / f"{fingerprint(tree)}-{os.urandom(4).hex()}"
    paths = {str(part) for name in tree for part in (Path(name), *Path(name).parents)}
    # The list comes first, so that even half a generation can be removed.
    with replacing(generation.with_suffix(".json")) as draft:
        draft.write_text(json.dumps(sorted(paths - {"."})))
    generation.mkdir()
    for name, entry in sorted(tree.items()):
        (generation / name).parent.mkdir(parents=True, exist_ok=True)
        entry.create(generation / name)
    return generation


def _remove_generation(listing: Path) -> None:
    """Remove what we made. What someone has added since stays."""
    generation = listing.with_suffix("")
    names: list[str] = json.loads(listing.read_bytes())
    for path in [generation / name for name in reversed(names)] + [generation]:
        with suppress(OSError):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
    if generation.exists():
        log.warning("%s is no longer served, but holds files that we didn't put there.", generation)
    else:
        listing.unlink()


def prune_generations(home: Path, keep: Collection[str] = ()) -> None:
    """Remove the generations in `home`, except those with these names."""
    for path in home.glob("*"):
        if path.name.startswith(".draft-"):
            path.unlink()
        elif path.suffix == ".json" and path.stem not in keep:
            _remove_generation(path)


class Shelf:
    """A directory in which assembly owns some entries."""

    def __init__(self, directory: Path, log_level: int = logging.INFO) -> None:
        self.directory, self._log_level = directory, log_level
        self.state = directory.parent / STATE / directory.name
        self._generations = self.state / "generations"
        self._entries = Entries(directory, self.state)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold this around reading the sources and calling `sync`."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with locked(self.state / ".lock"):
            yield

    def discover(
        self,
        parents: Iterable[Path],
        qualifies: Callable[[Path], bool],
        listing: Callable[[Path], Mapping[str, Path]] = directories_in,
    ) -> dict[str, Path]:
        """The subdirectory that supplies each name. An earlier parent wins."""
        found: dict[str, Path] = {}
        for parent in parents:
            if parent.resolve() == self.directory.resolve():
                raise Error(f"{parent} is both a source and the cache. Move FLOX_ENV_CACHE.")
            for name, path in listing(parent).items():
                if name in found:
                    log.debug("%s is hidden by %s", path, found[name])
                elif qualifies(path):
                    found[name] = path
        return found

    def owns(self, name: str) -> bool:
        return self._entries.owns(name)

    def targets(self) -> dict[str, Path]:
        """Return where each of our entries leads. A relative path starts from `state`."""
        return self._entries.targets()

    def has(self, name: str, content: Shelved) -> bool:
        """Whether `content` is what the entry leads to, and is whole."""
        return self._holds(self._entries.target(name), content)

    def _holds(self, target: Path | None, content: Shelved) -> bool:
        if target is None or isinstance(content, Path):
            return target == content
        root = f"{self.state}/{target}"
        return target.name.startswith(fingerprint(content)) and all(
            os.path.lexists(f"{root}/{path}") for path in content
        )

    def sync(self, contents: Mapping[str, Shelved], kept: Collection[str] = ()) -> None:
        """Make our entries exactly `contents` and those of `kept`, and leave all others alone."""
        present = self._entries.targets()
        wanted = {name: target for name, target in present.items() if name in kept}
        # All building comes before the switch, so that a full disk changes nothing.
        for name, content in contents.items():
            if not self.owns(name) and os.path.lexists(self.directory / name):
                other = self.directory / name
                log.warning("%s hides the installed %s. Remove it to use that one.", other, name)
            elif self._holds(present.get(name), content):
                wanted[name] = present[name]
            else:
                wanted[name] = self._prepare(name, content, present.get(name))
        self._entries.switch(wanted)
        for name in sorted(present | wanted):
            if present.get(name) != wanted.get(name):
                change = "assembled" if name in wanted else "removed"
                log.log(self._log_level, "%s: %s", self.directory / name, change)
        for name in set(names_in(self._generations)) - wanted.keys():
            prune_generations(self._generations / name)
            with suppress(OSError):
                (self._generations / name).rmdir()

    def _prepare(self, name: str, content: Shelved, current: Path | None) -> Path:
        """Return the entry's next target. The current one is kept for readers in mid-path."""
        home = self._generations / name
        prune_generations(home, [current.name] if current else [])
        if isinstance(content, Path):
            return content
        return create_generation(home, content).relative_to(self.state)
