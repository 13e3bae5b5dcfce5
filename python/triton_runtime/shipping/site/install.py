"""Making a bundle's release the current one."""

import errno
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import names_in
from triton_runtime.shipping.bundle.reading import Bundle
from triton_runtime.shipping.nix.direct import DirectStore
from triton_runtime.shipping.nix.keys import Key
from triton_runtime.shipping.nix.managed import ManagedStore, find_nix
from triton_runtime.shipping.nix.store import HOST, PackageStore
from triton_runtime.shipping.site.commands import Commands
from triton_runtime.shipping.site.profile import ReleaseProfile

log = logging.getLogger(__name__)


def store_under(
    root: Path, environment: Mapping[str, str], scratch: Callable[[], Path]
) -> PackageStore:
    """The host's own is left to its Nix, if it has one."""
    nix = find_nix(environment) if root == HOST else None
    return ManagedStore(nix, environment, scratch) if nix else DirectStore(root)


def needed_from(bundle: Bundle, store: PackageStore) -> list[str]:
    """The paths that the store lacks. It raises unless the bundle has them, and they fit."""
    manifest = bundle.manifest
    missing = store.missing(manifest.closure)
    if absent := [path for path in missing if path not in manifest.carried]:
        raise Error(
            f"{bundle.file} is an update to {manifest.base}, and {store.directory} lacks "
            f"{len(absent)} of that bundle's paths, such as {Path(absent[0]).name}. "
            "Install that one first."
        )
    packed = sum(bundle.packed_size(path) or 0 for path in missing)
    store.require_room(packed, sum(manifest.closure[path] for path in missing))
    return missing


@dataclass(frozen=True)
class Site:
    store: PackageStore
    profile: ReleaseProfile

    @contextmanager
    def changing(self) -> Iterator[None]:
        self.profile.require_writable()
        if os.geteuid() == 0:
            os.umask(0o022)  # Its service runs as another user.
        try:
            self.profile.link.parent.mkdir(parents=True, exist_ok=True)
            with self.store.changing():
                self.profile.clear_drafts()
                yield
        except OSError as error:
            advice = " Free some, and try again." * (error.errno in (errno.ENOSPC, errno.EDQUOT))
            raise Error(f"{describe(error)[0]}.{advice}") from None

    def _require_not_older(self, bundle: Bundle) -> None:
        current, created = self.profile.current, bundle.label.created
        installed = self.profile.receipts().releases.get(current or "", {}).get("created")
        if not installed or current == bundle.manifest.release:
            return
        if created is None:
            raise Error(
                f"{bundle.file} has no date, so an older triton-runtime made it than the one that "
                "made the installed release. To install it anyway, give --allow-older."
            )
        if created < installed:
            raise Error(
                f"{bundle.file} was made at {created}, and the installed release at {installed}. "
                "To install the older one, give --allow-older."
            )

    def _record(self, bundle: Bundle, key: Key) -> None:
        receipts, before = self.profile.receipts(), self.profile.trusted()
        if before and before != key:
            log.warning("from now on this host trusts %s in place of %s.", key.name, before.name)
        receipts.key = key.text
        receipts.releases[bundle.manifest.release] = {
            "created": bundle.label.created,
            "bundle": bundle.file.name,
            "signer": key.name,
            "models": sorted({*bundle.manifest.models, *bundle.label.model_sizes}),
        }
        self.profile.record(receipts)

    def install(
        self, bundle: Bundle, key: Key, allows_older: bool = False, commands: Commands | None = None
    ) -> None:
        """Nothing changes until the whole bundle has passed, and then all does with one rename.

        An installer gives `commands`. Later installs find them by the profile's place.
        """
        release, commands = bundle.manifest.release, commands or Commands.of(self.profile.link)

        def check() -> list[str]:
            if not allows_older:
                self._require_not_older(bundle)
            return needed_from(bundle, self.store)

        self.profile.require_writable()
        check()
        bundle.verify()
        with self.changing():
            missing = check()  # Another install may have had the lock.
            if missing:
                log.info("adding %d store paths", len(missing))
                self.store.add(list(map(bundle.parcel, missing)))
            self._record(bundle, key)
            if commands:
                commands.link(names_in(self.store.follow(f"{release}/bin")))
            if (before := self.profile.current) != release:
                self.profile.switch(self.profile.add(release, self.store))
        if before not in (None, release):
            log.info("Restart the server to use it. To go back: triton-runtime bundle rollback")
