"""Where the server, the backends and the models are, under Flox, plain Nix or pip."""

import importlib.util
import logging
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in, require_writable
from triton_runtime.host import pytriton
from triton_runtime.host.owners import NIX_STORE, Owner
from triton_runtime.host.prefix import Prefix
from triton_runtime.settings import General

log = logging.getLogger(__name__)

STUB = "triton_python_backend_stub"

# Where a release from a bundle says where each of its models came from.
PROVENANCE = "share/triton-runtime/provenance"

OUR_CODE = "libexec/triton-runtime"
SIGNS = ("backends", "bin/tritonserver", "share/models")
MAX_LINKS = 40
CACHES = ("triton-runtime", "triton-resolve", "triton-runtime-images")


def _has_any(prefix: Path, names: Iterable[str]) -> bool:
    return any((prefix / name).exists() for name in names)


def _way_to(command: Path) -> Iterator[Path]:
    for _ in range(MAX_LINKS):
        yield command
        link = next((path for path in (command, command.parent) if path.is_symlink()), None)
        if link is None:
            return
        target = os.path.normpath(link.parent.resolve() / link.readlink())
        command = Path(target) / command.relative_to(link)


def install_prefix(command: Path) -> Path:
    """The prefix whose `bin/` holds `command`.

    A command is often a link, from a merged tree into one package or from /usr/local/bin into a
    merged tree, so this takes the first prefix along the way that has backends. NixOS's own profile
    has the server and drops those, and is only the second choice.
    """
    prefixes = [command.parent.parent for command in _way_to(command.absolute())]
    signs = (("backends", "pyvenv.cfg"), ("bin/tritonserver",))
    return next((one for some in signs for one in prefixes if _has_any(one, some)), prefixes[0])


def own_command(running: Path) -> list[str]:
    """How to start `triton-runtime`, given the path of whichever of our commands is running."""
    launcher = running.with_name("triton-runtime")
    return [str(launcher)] if launcher.is_file() else [sys.executable, "-m", "triton_runtime"]


def _lacks_its_framework(backend: Path) -> bool:
    """A wheel has all of our backends, and each names the module that its extra brings."""
    imports = backend / "imports.txt"
    if not imports.is_file() or (backend / "python-path.txt").exists():
        return False
    return not all(map(importlib.util.find_spec, imports.read_text().split()))


def backends_in(parent: Path) -> dict[str, Path]:
    """By name. NAME+VARIANT takes the place of NAME, and of a variant that sorts before it."""
    usable = (pair for pair in directories_in(parent).items() if not _lacks_its_framework(pair[1]))
    return {name.partition("+")[0]: path for name, path in usable}


def _is_writable(directory: Path) -> bool:
    with suppress(OSError):
        require_writable(directory)
        return True
    return False


def _home(instead: str) -> Path:
    try:
        return Path.home()
    except RuntimeError:
        raise Error(f"this user has no home directory. Set {instead}.") from None


@dataclass(frozen=True)
class Installation:
    settings: General
    own_prefix: Path
    wheel: Path | None

    @classmethod
    def find(cls, settings: General, command: Path) -> "Installation":
        # Our Nix package never has the wheel, and a search would list each of its others.
        is_packaged = (prefix := install_prefix(command)).joinpath(OUR_CODE).is_dir()
        return cls(settings, prefix, None if is_packaged else pytriton.find_root())

    def as_it_was(self, prefix: Path, real_homes: Sequence[Path]) -> "Installation":
        """Return the install as a parent process found it, whatever has been installed since."""
        found = replace(self, own_prefix=prefix)
        vars(found)["real_homes"] = list(real_homes)
        return found

    @property
    def homes(self) -> list[Path]:
        """The merged trees, in order of precedence. Flox's may be that of an unrelated project."""
        flox, own = self.settings.flox_env, self.own_prefix
        if flox and (_has_any(flox, SIGNS) or not _has_any(own, SIGNS)):
            return [flox] if flox.resolve() == own.resolve() else [flox, own]
        return [own]

    @cached_property
    def real_homes(self) -> list[Path]:
        """The homes as they were when first asked for, since an update moves a profile's link."""
        real = {home: home.resolve() for home in self.homes}
        return [path if path.is_relative_to(NIX_STORE) else home for home, path in real.items()]

    @property
    def release(self) -> Path | None:
        """The store path of the packages. None for an install such as pip's."""
        return self.real_homes[0] if self.real_homes[0].is_relative_to(NIX_STORE) else None

    @property
    def packages(self) -> Path:
        return self.homes[0]

    @property
    def bundle_prefix(self) -> Prefix | None:
        """If this command is a bundle's."""
        return Prefix.of(self.own_prefix)

    @property
    def packaged_models(self) -> list[Path]:
        """Whoever points FLOX_ENV at some models by hand means to serve only those."""
        parents = [home / "share/models" for home in self.real_homes]
        return parents[:1] if parents[0].is_dir() and not self._has_flox_cache else parents

    def packaged_model(self, name: str) -> Path | None:
        return next(filter(Path.is_dir, (parent / name for parent in self.packaged_models)), None)

    @property
    def projects(self) -> list[Path]:
        """Directories with a `backends/` and a `models/`, in order of precedence."""
        return list(filter(None, (self.settings.project, pytriton.BUNDLED if self.wheel else None)))

    @property
    def backend_sources(self) -> list[Path]:
        return [root / "backends" for root in (*self.real_homes, *self.projects)]

    def cache(self, name: str = "triton-runtime") -> Path:
        """This install's part of Flox's cache, or else of `name` in the user's."""
        shared = self._shared_cache
        part = Owner.at(self.packages).part_of(shared) if shared else ""
        return (self.settings.flox_cache or self.user_cache / name) / part

    @property
    def _has_flox_cache(self) -> bool:
        """Anyone may set its variables, but only Flox keeps the cache in an environment."""
        cache = self.settings.flox_cache
        return bool(cache and cache.parent.name == ".flox")

    @property
    def is_under_flox(self) -> bool:
        return self._has_flox_cache and self.packages == self.settings.flox_env

    @property
    def _shared_cache(self) -> Path | None:
        if self.is_under_flox:
            return None
        return self.settings.flox_cache or self.user_cache / "triton-runtime"

    def claim_cache(self) -> None:
        """Before assembling in it."""
        if self._shared_cache and (other := Owner.at(self.packages).claim(self._shared_cache)):
            cause = f"{self._shared_cache} belongs to the install in {other.prefix}"
            log.info("%s, so this one has %s.", cause, self.cache())

    @property
    def user_cache(self) -> Path:
        return self.settings.user_cache or _home("XDG_CACHE_HOME") / ".cache"

    @property
    def data(self) -> Path:
        """For what must outlive a cache."""
        shared = self.settings.user_data or _home("XDG_DATA_HOME") / ".local/share"
        return shared / "triton-runtime"

    def _places(self) -> dict[str, list[Path]]:
        """Return the directories that commands write, by the variable that moves them."""
        places = {}
        if self.settings.flox_cache:
            places["FLOX_ENV_CACHE"] = [self.settings.flox_cache]
        with suppress(Error):
            places["XDG_CACHE_HOME"] = [self.user_cache / name for name in CACHES]
        with suppress(Error):
            places["XDG_DATA_HOME"] = [self.data]
        return places

    def how_to_move(self, path: Path) -> str | None:
        """Return the fix for a path that cannot be written, if a variable decides where it is.

        It names the other variables that need setting too, as both do for a read-only home.
        """
        places = self._places()
        blamed = [
            name
            for name, roots in places.items()
            if any(path.is_relative_to(root) or root.is_relative_to(path) for root in roots)
        ]
        if not blamed:
            return None
        if self.settings.flox_cache:
            places.pop("XDG_CACHE_HOME", None)  # Hardly anything is there then.
        others = [name for name, roots in places.items() if not _is_writable(roots[0])]
        names = list(dict.fromkeys([blamed[0], *others]))
        what = "a directory" if len(names) == 1 else "directories"
        return f"Set {' and '.join(names)} to {what} that this user can write."

    @property
    def assembled_backends(self) -> Path:
        return self.cache() / "backends"

    @property
    def assembled_models(self) -> Path:
        return self.cache() / "models"

    def is_assembled(self, directory: Path, name: str) -> bool:
        """Return whether `directory` is this install's assembled `backends` or `models`."""
        with suppress(Error):  # With no home directory, nothing is assembled.
            return directory.resolve() == (self.cache() / name).resolve()
        return False

    def server(self) -> Path:
        """Ours comes before the one on PATH, because it is the one that matches our backends."""
        if chosen := self.settings.server:
            if not (chosen.is_file() and os.access(chosen, os.X_OK)):
                raise Error(f"TRITON_SERVER_BIN is {chosen}. Use the path of a tritonserver.")
            return chosen
        for prefix in filter(None, (*self.real_homes, self.wheel)):
            if (prefix / "bin/tritonserver").is_file():
                return prefix / "bin/tritonserver"
        if found := shutil.which("tritonserver", path=self.settings.search_path or ""):
            return Path(found)
        raise Error(
            "tritonserver is not installed or on PATH. Install the triton-server package, "
            "or run pip install '.[server]' in the checkout. If you have, its build could not "
            "download the server: add it with pip install --no-deps nvidia-pytriton==0.7.0."
        )
