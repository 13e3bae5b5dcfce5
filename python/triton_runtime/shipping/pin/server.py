"""Pinning one of NVIDIA's images."""

import logging
import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from triton_runtime.base.errors import Error, Problems, did_you_mean
from triton_runtime.base.files import require_plain_name, size_text
from triton_runtime.base.formats import Format
from triton_runtime.base.text import Json
from triton_runtime.shipping.images import layers
from triton_runtime.shipping.images.source import ImageSource
from triton_runtime.shipping.images.stored import Image
from triton_runtime.shipping.pin import add_flox_entry, flox_entry
from triton_runtime.shipping.pin.filesystem import Filesystem, ImageFile
from triton_runtime.shipping.pin.libraries import Part, Resolver, closure
from triton_runtime.shipping.pin.survey import SERVER, Survey

log = logging.getLogger(__name__)

PIN = "nix/pins/server.json"
# These two packages exist with no pin too.
STANDING = ("python", "tensorrt")

FORMAT = Format(1)


def _pinned(file: ImageFile) -> Json:
    return {"sha256": file.sha256, "size": file.size, "layer": file.layer}


def _groups(packages: Mapping[str, Mapping[str, Part]]) -> dict[str, Json]:
    """Files go together when the same packages need them, so each is stored once.

    What a file needs has at least its users, so groups never need each other in a circle.
    """
    users: dict[Part, list[str]] = {}
    for name, contents in packages.items():
        for part in closure(contents.values()):
            users.setdefault(part, []).append(name)
    group_of = {part: "+".join(names) for part, names in users.items()}
    groups: Json = {name: {"files": {}, "links": {}} for name in (*packages, *group_of.values())}

    def link(group: str, path: str, part: Part) -> None:
        if (group, path) != (group_of[part], part.path):
            groups[group]["links"][path] = {"group": group_of[part], "path": part.path}

    for part, group in group_of.items():
        search = dict.fromkeys(
            (group_of[other], posixpath.dirname(other.path))
            for other in (part, *(needed for _, needed in part.needs))
        )
        entry = _pinned(part.file) | {"executable": part.file.is_executable}
        if part.file.linking:
            entry["search"] = [{"group": name, "path": path} for name, path in search]
        groups[group]["files"][part.path] = entry
        for name, needed in part.needs:
            link(group_of[needed], posixpath.join(posixpath.dirname(needed.path), name), needed)
    for name, contents in packages.items():
        for path, part in contents.items():
            link(name, path, part)
    return groups


def _package_name(checkout: Path, backend: str) -> str:
    name = f"triton-{backend}-backend"
    is_taken = any((checkout / "pkgs" / entry).exists() for entry in (name, f"{name}.nix"))
    return f"{name}-nvidia" if is_taken and backend not in STANDING else name


def _describe(image: Image, scratch: Path, checkout: Path, skipped: Collection[str]) -> Json:
    files = Filesystem(image, scratch)
    survey = Survey(image.name, files, Resolver(files, image.variable("LD_LIBRARY_PATH")))
    version, problems, packages = survey.version(), Problems(), {}
    survey.require_stub()
    optional = [name for name in survey.backends() if name != "python"]
    for name in set(skipped) - set(optional):
        hint = did_you_mean(name, optional) or f" It has: {', '.join(optional) or 'none'}."
        problems.add(f"{image.name} has no backend {name!r} to skip.{hint}")
    backends = [name for name in optional if name not in skipped]
    for name in (SERVER, "python", *backends):
        with problems.gather():
            require_plain_name(name.removeprefix(SERVER) or "server", f"the backend {name!r}")
            packages[name] = survey.contents(name)
    problems.raise_any()
    return {
        "digest": image.digest,
        "config_digest": image.config_digest,
        "layers": [layer.diff_id for layer in image.layers],
        "version": version,
        "home": survey.home,
        "backends": {name: _package_name(checkout, name) for name in backends},
        "runtime": {name: _pinned(file) for name, file in survey.runtime().items()},
        "groups": _groups(packages),
    }


def _every_file(pin: Json) -> Iterator[Json]:
    yield from pin["runtime"].values()
    yield from (file for group in pin["groups"].values() for file in group["files"].values())


def _require_checkout(checkout: Path) -> None:
    if not (checkout / "nix/image.nix").is_file():
        raise Error(f"{checkout.absolute()} is not the checkout. Go there, or give --checkout.")


def _own_packages(pin: Json) -> list[str]:
    return [package for name, package in pin["backends"].items() if name not in STANDING]


def _pinned_packages(checkout: Path) -> list[str]:
    try:
        return _own_packages(FORMAT.read(checkout / PIN))
    except (Error, FileNotFoundError, KeyError):
        return []  # A damaged pin must not stop its own replacement.


def _remove_entries(checkout: Path, packages: Collection[str]) -> None:
    for package in packages:
        flox_entry(checkout, posixpath.basename(package)).unlink(missing_ok=True)


def unpin_server(checkout: Path) -> None:
    _require_checkout(checkout)
    _remove_entries(checkout, _pinned_packages(checkout))
    (checkout / PIN).unlink(missing_ok=True)


def pin_server(
    source: ImageSource,
    checkout: Path,
    cache: Path,
    skipped: Collection[str],
    environment: Mapping[str, str],
) -> list[Path]:
    """Return the files that were written. An error leaves the last pin as it was."""
    _require_checkout(checkout)
    cache.mkdir(parents=True, exist_ok=True)
    with source.open(cache, environment) as image:
        pin = {"source": source.text, **_describe(image, cache, checkout, skipped)}
        wanted = {file["sha256"]: file for file in _every_file(pin)}
        size = size_text(sum(file["size"] for file in wanted.values()))
        log.info("taking %d files, %s, of Triton %s", len(wanted), size, pin["version"])
        layers.extract(image, wanted, cache)
    outdated = set(_pinned_packages(checkout)) - set(_own_packages(pin))
    FORMAT.write(checkout / PIN, pin)
    _remove_entries(checkout, outdated)
    log.info("its backends: %s", ", ".join(["triton-python-backend", *pin["backends"].values()]))
    entries = (add_flox_entry(checkout, package) for package in _own_packages(pin))
    return [checkout / PIN, *(path for written in entries for path in written)]
