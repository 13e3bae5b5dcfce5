"""Packing a release into a bundle."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle import archive, nar, parts, release, sbom, seal
from triton_runtime.shipping.bundle.archive import Entry, TarMember
from triton_runtime.shipping.bundle.keys import Key
from triton_runtime.shipping.bundle.nar import PathInfo
from triton_runtime.shipping.bundle.nix import CACHE, Nix, NixError, cache_url
from triton_runtime.shipping.bundle.release import BundledModel, Made

log = logging.getLogger(__name__)


def _space_for(info: PathInfo) -> int:
    """An archive's size leaves out that each small file takes a whole block."""
    return info.size + min(info.size // 4, 2**26) + 2**16


def _fill_cache(
    nix: Nix, closure: Mapping[str, PathInfo], made: Mapping[str, Made], held: set[str], key: Key
) -> list[str]:
    """Return the paths that the cache now carries. Those that we made have only a narinfo."""
    (nix.scratch / CACHE).mkdir()
    # Nix copies a path only where its references are, so it is told that these are there.
    for path in closure.keys() & (held | made.keys()):
        (nix.scratch / CACHE / nar.info_name(path)).write_text(closure[path].narinfo())
    carried = sorted(closure.keys() - held)
    if built := [path for path in carried if path not in made]:
        try:
            nix.run("nix", "copy", "--to", f"{cache_url(CACHE)}?compression=zstd", *built)
        except NixError as error:
            if "No space" not in str(error):
                raise
            advice = "Free some, or set XDG_CACHE_HOME to another disk."
            raise Error(f"{nix.scratch.parent} has no space for the packages. {advice}") from None
    if carried:
        seal.sign(nix, CACHE, carried, key)
    return carried


def _entries_of(nix: Nix, path: str, made: Made | None) -> Iterator[Entry]:
    name = f"{CACHE}/{nar.info_name(path)}"
    narinfo = (nix.scratch / name).read_bytes()
    yield Entry.of(name, narinfo)
    fields = dict(line.partition(": ")[::2] for line in narinfo.decode().splitlines())
    sha256 = nar.from_base32(fields["FileHash"].removeprefix("sha256:"))
    member = TarMember(f"{CACHE}/{fields['URL']}", int(fields["FileSize"]), sha256)
    if made:
        yield Entry(member, partial(nar.serialise, made.tree))
    else:
        yield Entry(member, nar.HostFile(nix.scratch / member.name, member.size, sha256).blocks)


def create(
    nix: Nix,
    file: Path,
    roots: Sequence[Path],
    models: Sequence[BundledModel],
    key: Key,
    since: Path | None = None,
    split: int | None = None,
) -> list[Path]:
    """Return the files that were written."""
    old = seal.read(nix, archive.Reader(since), None) if since else None
    unpackaged = [model for model in models if not release.is_packaged(model, roots)]
    closure = nix.closure([*roots, *(w for model in unpackaged for w in release.wheels_of(model))])
    packages = {model.name: release.package(model) for model in unpackaged}
    listing = sbom.describe(roots, closure, models)
    whole = release.assemble(roots, models, packages, listing)
    made = {found.info.path: found for found in (*packages.values(), whole)}
    closure |= {path: found.info for path, found in made.items()}

    hashes = {model.name: model.manifest.sha256 for model in models}
    for name in sorted(old.models.keys() - hashes.keys()) if old else ():
        log.warning("installing this removes the model %s. To keep it, add --model %s.", name, name)
    if not any((root / "bin/triton-serve").exists() for root in roots):
        log.warning("this release has no server, and installing it replaces the whole last one.")

    entries = {"sbom.cdx.json": Entry.of("sbom.cdx.json", listing)}
    carried = {}
    for path in _fill_cache(nix, closure, made, set(old.closure if old else ()), key):
        narinfo, content = _entries_of(nix, path, made.get(path))
        entries |= {narinfo.member.name: narinfo, content.member.name: content}
        carried[path] = content.member.name
    manifest = seal.Seal(
        release=whole.info.path,
        roots=list(map(str, roots)),
        models=hashes,
        base=since.name if since else None,
        closure={path: _space_for(info) for path, info in closure.items()},
        carried=carried,
        files=[entry.member for entry in entries.values()],
    )
    everything = [*seal.write(nix, manifest, key), *entries.values()]
    log.info("packing %d of the %d store paths of %s", len(carried), len(closure), manifest.release)
    return parts.write(file, archive.serialise(everything), archive.size_of(everything), split)
