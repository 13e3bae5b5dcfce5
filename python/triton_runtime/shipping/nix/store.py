"""What we need of a Nix store, whether Nix keeps it or we do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked_directory
from triton_runtime.shipping.nix.paths import STORE, CacheEntry, PathInfo

HOST = Path("/")
MAX_LINKS = 40


@dataclass(frozen=True)
class Parcel:
    """A store path on its way in."""

    entry: CacheEntry
    blocks: Callable[[], Iterable[bytes]]
    """Of the file that the entry names."""


class PackageStore(ABC):
    root = HOST
    """What holds nix/store."""

    @property
    def directory(self) -> Path:
        return self.on_disk(STORE)

    def on_disk(self, path: str | Path) -> Path:
        return self.root / Path(path).relative_to(HOST)

    def follow(self, path: str | Path) -> Path:
        """Where it is on disk, through links that expect the store at /nix."""
        place = self.on_disk(path)
        for _ in range(MAX_LINKS):
            if not place.is_symlink():
                return place
            target = place.readlink()
            place = (
                self.root / str(target).lstrip("/")
                if target.is_absolute()
                else place.parent / target
            )
        raise Error(f"{path} is a loop of links. Correct its package, and make the bundle again.")

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold this around adding and deleting, and around the profile's changes."""
        with locked_directory(self.directory):
            yield

    @abstractmethod
    def missing(self, paths: Collection[str]) -> list[str]: ...

    def registered(self, paths: Collection[str]) -> set[str]:
        return set(paths) - set(self.missing(paths))

    @abstractmethod
    def closure(self, roots: Collection[str | Path]) -> dict[str, PathInfo]: ...

    @abstractmethod
    def referrers(self, paths: Collection[str]) -> set[str]: ...

    @abstractmethod
    def roots(self) -> set[str]:
        """The paths that profiles and other links keep."""

    @abstractmethod
    def require_room(self, packed: int, unpacked: int) -> None: ...

    @abstractmethod
    def add(self, parcels: Sequence[Parcel]) -> None:
        """Each reaches the disk before it counts as present."""

    @abstractmethod
    def keep(self, path: str, link: Path) -> None:
        """Make a link that garbage collection respects."""

    @abstractmethod
    def delete(self, paths: Collection[str]) -> None: ...
