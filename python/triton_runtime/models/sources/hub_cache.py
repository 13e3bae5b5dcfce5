"""A snapshot that another program left in a Hugging Face cache."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from triton_runtime.models.sources.checksum import Checksum
from triton_runtime.models.sources.directory import LocalFile, entries_under
from triton_runtime.models.sources.listing import Absent, Listing
from triton_runtime.models.store.origin import Origin, is_confined
from triton_runtime.settings import Network


@dataclass(eq=False)
class _GitFile(LocalFile):
    def checksum(self) -> Checksum:
        return Checksum.of_git_blob(self.path.resolve().name, self.size)


def _with_checksum(file: LocalFile) -> LocalFile:
    """The cache names each file by the Hub's hash of it."""
    blob = file.path.resolve()
    if blob.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", blob.name):
        return replace(file, sha256=blob.name)
    if blob.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{40}", blob.name):
        return _GitFile(**vars(file))
    return file


def _roots(network: Network) -> list[Path]:
    homes = (network.user_cache, Path.home() / ".cache")
    roots = [network.hub_cache, network.own_hub_cache, network.old_hub_cache]
    roots += [network.hub_home and network.hub_home / "hub"]
    roots += [home / "huggingface/hub" for home in homes if home]
    return list(dict.fromkeys(filter(None, roots)))


def _snapshots(origin: Origin, network: Network) -> Iterator[Path]:
    for root in _roots(network):
        home = root / f"models--{origin.root.replace('/', '--')}"
        wanted = origin.commit or origin.revision or ""
        if is_confined(wanted) and (home / "refs" / wanted).is_file():
            wanted = (home / "refs" / wanted).read_text(errors="replace").strip()
        found = [path for path in home.glob("snapshots/*") if wanted in ("", path.name)]
        yield from sorted(found, key=lambda path: -path.stat().st_mtime_ns)


def candidates(origin: Origin, network: Network) -> list[Origin]:
    """One for each snapshot, with the caches in order and the newest of each first."""
    commits = dict.fromkeys(path.name for path in _snapshots(origin, network))
    if not commits:
        searched = ", ".join(map(str, _roots(network)))
        raise Absent(f"no snapshot of {origin.url} is in {searched}. Set TRITON_HF_CACHE_DIR.")
    return [replace(origin, commit=commit) for commit in commits]


def list_files(origin: Origin, network: Network) -> Listing:
    origin = candidates(origin, network)[0]
    root = next(_snapshots(origin, network)) / origin.path
    entries = entries_under(root) if root.exists() else ()
    return Listing.of(origin, ((name, file and _with_checksum(file)) for name, file in entries))
