"""A release: the packages and models of a bundle, as one store path that a profile can name.

Models become store paths too, so that one switch of the profile changes everything or nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in, require_plain_name
from triton_runtime.base.text import Json, read_text
from triton_runtime.host.installation import PROVENANCE
from triton_runtime.models.store.manifest import Manifest, walk
from triton_runtime.models.store.provenance import Provenance
from triton_runtime.shipping import sbom
from triton_runtime.shipping.merging import merge
from triton_runtime.shipping.nix.nar import HostFile, Node
from triton_runtime.shipping.nix.paths import STORE, PathInfo
from triton_runtime.shipping.nix.store import PackageStore

if TYPE_CHECKING:
    from triton_runtime.models.resolve.search import Search

NAME = "triton-release"
SBOM = "share/triton-runtime/sbom.cdx.json"


@dataclass(frozen=True)
class BundledModel:
    directory: Path
    manifest: Manifest
    provenance: Provenance
    """A step has its ensemble's."""
    is_step: bool

    @property
    def name(self) -> str:
        return self.directory.name


def resolved(names: Sequence[str], search_for: Callable[[str], "Search"]) -> list[BundledModel]:
    """Each as `triton-resolve-model` finds it, with its steps."""
    models: dict[str, BundledModel] = {}
    for name in names:
        from triton_runtime.models.resolve import find_model  # It is slow to import.

        require_plain_name(name, f"the model {name!r}")
        manifests, provenance = find_model(search_for(name), name)
        for part, manifest in manifests.items():
            if part == name or part not in models:
                directory = Path(provenance.resolved_repository, part)
                models[part] = BundledModel(directory, manifest, provenance, is_step=part != name)
    return list(models.values())


@dataclass(frozen=True)
class Made:
    info: PathInfo
    tree: Node


def _place(tree: Json, path: str, node: Node) -> None:
    """A link on the way becomes a directory of links."""
    *parents, name = path.split("/")
    for parent in parents:
        if isinstance(link := tree.setdefault(parent, {}), Path):
            tree[parent] = {entry.name: entry for entry in link.iterdir()}
        tree = tree[parent]
    tree[name] = node


def _is_assembled_from(model: BundledModel, packaged: Path) -> bool:
    shared = (name for name in model.manifest.files if (packaged / name).exists())
    return model.provenance.source == "flox" and all(
        (model.directory / name).resolve() == (packaged / name).resolve() for name in shared
    )


def _is_packaged(model: BundledModel, roots: Sequence[Path]) -> bool:
    """Whether a root already holds it. A different model of that name is an error."""
    for root in roots:
        if (packaged := root / "share/models" / model.name).exists():
            if not _is_assembled_from(model, packaged):
                raise Error(f"{root} has another model named {model.name}. Leave one of them out.")
            return True
    if model.provenance.source == "flox" and "model-defaults.json" in model.manifest.files:
        raise Error(f"{model.name} is assembled for this host. Give its package as a PATH.")
    return False


def _wheels_of(model: BundledModel) -> list[Path]:
    """A model that came from a package may name some."""
    if "python-path.txt" not in model.manifest.files:
        return []
    listed = map(Path, read_text(model.directory / "python-path.txt").splitlines())
    return [path for path in listed if path.parent == STORE]


def _package(model: BundledModel) -> Made:
    require_plain_name(model.name, f"the model {model.name!r}")
    tree: Json = {}
    for name in sorted(model.manifest.directories):
        _place(tree, name, {})
    for name, content in model.manifest.files.items():
        _place(tree, name, HostFile(model.directory / name, *content))
    references = map(str, _wheels_of(model))
    return Made(PathInfo.of(f"triton-model-{model.name}"[:200], tree, references), tree)


@dataclass(frozen=True)
class Release:
    roots: Sequence[Path]
    models: Sequence[BundledModel]
    created: str
    whole: Made
    made: Mapping[str, Made]
    """The paths that are in no store: the models', and the whole."""
    closure: Mapping[str, PathInfo]
    sbom: bytes

    def has(self, path: str) -> bool:
        return any((root / path).exists() for root in self.roots)

    def model_sizes(self) -> dict[str, int]:
        homes = (directories_in(root / "share/models") for root in self.roots)
        packaged = {
            name: sum(entry.stat().st_size for _, entry in walk(home) if entry.is_file())
            for found in homes
            for name, home in found.items()
        }
        return dict(sorted((packaged | {m.name: m.manifest.size for m in self.models}).items()))


def assemble(
    store: PackageStore,
    roots: Sequence[Path],
    models: Sequence[BundledModel],
    created: str,
    files: Mapping[str, bytes],
) -> Release:
    """Merge the packages, the models and some further `files` into one store path."""
    tree: Json = merge([root for root in roots if root.is_dir()])
    unpackaged = [model for model in models if not _is_packaged(model, roots)]
    closure = store.closure([*roots, *(w for model in unpackaged for w in _wheels_of(model))])
    packages = {model.name: _package(model) for model in unpackaged}
    for name, one in packages.items():
        _place(tree, f"share/models/{name}", Path(one.info.path))
    for model in models:
        if not model.is_step:
            _place(tree, f"{PROVENANCE}/{model.name}.json", model.provenance.encode(created))
    for path, content in files.items():
        _place(tree, path, content)
    homes = {name: one.info.path for name, one in packages.items()}
    listed = [
        sbom.ListedModel(m.directory, homes.get(m.name), m.manifest, m.provenance) for m in models
    ]
    _place(tree, SBOM, listing := sbom.describe(NAME, roots, closure, listed))
    whole = Made(PathInfo.of(NAME, tree, [*map(str, roots), *homes.values()]), tree)
    made = {one.info.path: one for one in (*packages.values(), whole)}
    closure |= {path: one.info for path, one in made.items()}
    return Release(roots, models, created, whole, made, closure, listing)
