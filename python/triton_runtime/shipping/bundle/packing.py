"""From what `run` would serve to what a bundle holds: packages, and models that are in none."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from triton_runtime.base.errors import Error, raise_any
from triton_runtime.host.installation import Installation, backends_in
from triton_runtime.host.target import with_backends
from triton_runtime.models.store.manifest import manifests_of
from triton_runtime.models.store.provenance import Provenance
from triton_runtime.repository.backends import backend_named, backend_of
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import Target
from triton_runtime.server.model_set import ModelSet
from triton_runtime.server.model_set.entries import Entry
from triton_runtime.shipping.bundle.release import BundledModel
from triton_runtime.shipping.nix.paths import as_package
from triton_runtime.shipping.nix.store import PackageStore

SERVER = "bin/triton-serve"


def for_another_host(target: Target, packages: Iterable[Path]) -> Target:
    """It will have these packages' backends too, and it may have a GPU."""
    homes = {n: home for root in packages for n, home in backends_in(root / "backends").items()}
    return replace(with_backends(target, homes), has_gpu=target.has_gpu or None)


def _any_file(path: Path) -> Path:
    """A merge may make a directory afresh, but each file in it is still its package's."""
    return _any_file(min(path.iterdir())) if path.is_dir() and any(path.iterdir()) else path


@dataclass(frozen=True)
class Packing:
    installation: Installation
    store: PackageStore
    given: Sequence[Path]
    """The packages that the user named."""
    models: ModelSet
    """`gather` needs its sources fetched, and its state directory must outlast the packing."""

    @cached_property
    def _installed(self) -> dict[str, tuple[str, ...]]:
        """Each store path of the running install, with what it refers to."""
        closure = self.store.closure(list(filter(None, map(as_package, self.installation.homes))))
        return {path: info.references for path, info in closure.items()}

    def _owner(self, home: Path, depth: int) -> Path | None:
        """The package that has `home` this far below its top, and that is no merge of others."""
        probe = _any_file(home)
        inner = probe.relative_to(home.parents[depth - 1])
        having = {
            path for path in self._installed if Path(path, inner).resolve() == probe.resolve()
        }
        own = (path for path in having if not having.intersection(self._installed[path]) - {path})
        return next(map(Path, own), None)

    def find_server(self) -> list[Path]:
        """Return the server's package, or nothing if one of the given packages has a server."""
        if any((root / SERVER).exists() for root in self.given):
            return []
        homes = (root / SERVER for root in self.installation.homes)
        if owner := next(filter(None, (self._owner(home, 2) for home in homes)), None):
            return [owner]
        raise Error(
            "this triton-runtime is not from Nix or Flox, so it has no server to put in a bundle. "
            "Run the one in triton-env, or name that package too."
        )

    def _backends(self, models: Sequence[Model], target: Target) -> Iterable[Path]:
        names = {backend_of(model).name for model in models} - {""}
        for name in sorted(names | {"python" for model in models if model.runs_in_stub}):
            own = [model for model in models if backend_of(model).name == name]
            backend = backend_named(name)
            if (home := target.homes.get(name)) is None:
                raise Error(f"the {name} backend is missing. {backend.how_to_install(target)}.")
            if home.parents[1] in self.given:
                continue
            if (owner := self._owner(backend.least_home(home, own), 2)) is None:
                raise Error(
                    f"the {name} backend in {home} is in no installed package, so a bundle cannot "
                    "hold it. Make one with mkBackend, and name that too."
                )
            yield owner

    def _package_of(self, name: str, offered: Entry) -> Path | None:
        """That of an installed model, which is better than a copy made for this host."""
        home = self.installation.packaged_model(name)
        if Path(offered.place) != self.installation.assembled_models / name or home is None:
            return None
        owner = self._owner(home, 3)
        return None if owner is None or (owner / SERVER).exists() else owner

    def _bundled(
        self, model: Model, offered: Entry, all_models: Mapping[str, Model]
    ) -> BundledModel:
        manifest = manifests_of(
            model.name,
            lambda name: all_models[name].path,
            lambda name: all_models[name].step_names,
            self.models.gatherer.store.digests.of,
        )[model.name]
        source = offered.generation.origin.source if offered.generation else "local"
        place = Path(offered.place)
        provenance = Provenance.of(source, place, offered.generation, manifest.sha256, [model])
        return BundledModel(model.path, manifest, provenance, is_step=False)

    def _other_models(
        self, roots: Sequence[Path], resolved: Sequence[BundledModel], target: Target
    ) -> Iterable[Model]:
        """Those that are no source, of which only the backends matter here."""
        target = replace(target, opens_artifacts=False)
        for one in resolved:
            yield from read_repository(one.directory.parent, target, [one.name]).models.values()
        for home in filter(Path.is_dir, (root / "share/models" for root in roots)):
            yield from read_repository(home, target).models.values()

    def _publish(self) -> dict[str, Entry]:
        """Lay the models out without their tables' options, which the other host applies."""
        offers, repository = self.models.offered(), self.models.repository
        for name in offers:
            self.models.prepared(name, offers)  # It raises for an option that suits no such model.
        with repository.lock():
            repository.publish({name: self.models.linked(name, offers[name]) for name in offers})
        return {name: offer.entry for name, offer in offers.items()}

    def gather(self, resolved: Sequence[BundledModel]) -> tuple[list[Path], list[BundledModel]]:
        """Return the packages of the release, and the models that are in none of them."""
        target, server = self.models.gatherer.judge.target, self.find_server()
        entries, deployment = self._publish(), self.models.deployment
        if twice := next((model.name for model in resolved if model.name in entries), None):
            raise Error(f"{twice} is both a source and a --model. Leave one of them out.")
        staged = read_repository(deployment.served_repository, target)
        blocking = (finding for model in staged.models.values() for finding in model.blockers)
        raise_any(map(str, (*staged.own_findings, *blocking)))

        packages = {name: self._package_of(name, offered) for name, offered in entries.items()}
        loose = [model for name, model in staged.models.items() if not packages[name]]
        roots = [*self.given, *server, *filter(None, packages.values())]
        others = self._other_models(
            roots, resolved, replace(target, template_backends=deployment.state)
        )
        roots += self._backends([*staged.models.values(), *others], target)
        models = [self._bundled(model, entries[model.name], staged.models) for model in loose]
        return list(dict.fromkeys(roots)), [*resolved, *models]
