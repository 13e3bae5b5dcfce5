"""An image on disk: an OCI layout, what `docker save` writes, or skopeo's directory."""

import hashlib
import json
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json

MAX_JSON_BYTES = 4 * 2**20
UNREADABLE = (tarfile.TarError, EOFError, zlib.error)
TAG = "org.opencontainers.image.ref.name"
PLATFORM = ("linux", "amd64")
KINDS = "Give a registry's reference, a docker save archive or an OCI layout."

Opener = Callable[[str], IO[bytes] | None]


@dataclass(frozen=True)
class Layer:
    member: str
    digest: str | None
    """Of the file as it is stored, where the image states that."""
    diff_id: str
    """Of the tar file inside it."""


@dataclass(frozen=True)
class Image:
    name: str
    opener: Opener
    digest: str | None
    """Of its manifest. `docker save` may keep none."""
    config_digest: str
    config: Json
    layers: list[Layer]

    def variable(self, name: str) -> str:
        assigned = (self.config.get("config") or {}).get("Env") or ()
        return str(dict(entry.partition("=")[::2] for entry in assigned).get(name, ""))


def damage(name: str, cause: str) -> Error:
    return Error(f"{name} is damaged: {cause}. Download or save it again.")


def _sha256(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _require_platform(name: str, offered: list[tuple[str, str]]) -> None:
    if PLATFORM not in offered:
        shown = ", ".join(map("/".join, dict.fromkeys(offered))) or "no platform"
        raise Error(f"{name} is for {shown}. Use the image for linux/amd64.")


@dataclass(frozen=True)
class _Reader:
    name: str
    opener: Opener
    tag: str | None

    def content(self, member: str) -> bytes | None:
        if (file := self.opener(member)) is None:
            return None
        with file:
            content = file.read(MAX_JSON_BYTES + 1)
        if len(content) > MAX_JSON_BYTES:
            raise damage(self.name, f"{member} is over {MAX_JSON_BYTES >> 20} MiB")
        return content

    def checked(self, member: str, digest: str | None) -> bytes:
        if (content := self.content(member)) is None:
            raise damage(self.name, f"it lacks {member}")
        if digest not in (None, _sha256(content)):
            raise damage(self.name, f"{member} does not match its digest")
        return content

    def choose(self, tagged: list[tuple[list[str], Json]]) -> Json:
        chosen = [
            entry
            for names, entry in tagged
            if self.tag is None or any(f":{name}".endswith(f":{self.tag}") for name in names)
        ]
        if len({json.dumps(entry.get("digest", entry)) for entry in chosen}) != 1:
            tags = ", ".join(name for names, _ in tagged for name in names) or "none"
            raise Error(f"{self.name} does not name one image. Add :TAG. Its tags are: {tags}.")
        return chosen[0]

    def image(
        self, digest: str | None, config: bytes, members: list[tuple[str, str | None]]
    ) -> Image:
        fields = json.loads(config)
        _require_platform(self.name, [(fields["os"], fields["architecture"])])
        identified = zip(members, fields["rootfs"]["diff_ids"], strict=True)
        layers = [Layer(*stored, diff_id) for stored, diff_id in identified]
        return Image(self.name, self.opener, digest, _sha256(config), fields, layers)

    def from_manifest(self, content: bytes, directory: str) -> Image:
        def place(blob: Json) -> tuple[str, str]:
            return directory + blob["digest"].removeprefix("sha256:"), blob["digest"]

        manifest = json.loads(content)
        if "manifests" not in manifest:
            config = self.checked(*place(manifest["config"]))
            return self.image(_sha256(content), config, list(map(place, manifest["layers"])))
        stated = [(entry.get("platform") or {}, entry) for entry in manifest["manifests"]]
        offered = [
            ((found.get("os", PLATFORM[0]), found.get("architecture", PLATFORM[1])), entry)
            for found, entry in stated
        ]
        _require_platform(self.name, [platform for platform, _ in offered])
        entries = [entry for platform, entry in offered if platform == PLATFORM]
        names = [(entry.get("annotations") or {}).get(TAG) for entry in entries]
        if any(names):
            entries = [self.choose([([n or ""], e) for n, e in zip(names, entries, strict=True)])]
        return self.from_manifest(self.checked(*place(entries[0])), directory)

    def from_docker(self, listed: list[Json]) -> Image:
        saved = self.choose([(entry.get("RepoTags") or [], entry) for entry in listed])
        named = re.search(r"[0-9a-f]{64}", saved["Config"])
        config = self.checked(saved["Config"], f"sha256:{named[0]}" if named else None)
        return self.image(None, config, [(member, None) for member in saved["Layers"]])

    def read(self) -> Image:
        if index := self.content("index.json"):
            return self.from_manifest(index, "blobs/sha256/")
        if (manifest := self.content("manifest.json")) is None:
            raise Error(f"{self.name} has neither index.json nor manifest.json. {KINDS}")
        listed = json.loads(manifest)
        if isinstance(listed, list):
            return self.from_docker(listed)
        return self.from_manifest(manifest, "")


def _in_directory(root: Path) -> Opener:
    def opener(member: str) -> IO[bytes] | None:
        path = (root / member).resolve()
        is_inside = path.is_relative_to(root.resolve())
        return path.open("rb") if is_inside and path.is_file() else None

    return opener


def _in_archive(archive: tarfile.TarFile) -> Opener:
    members = {str(PurePosixPath(member.name)): member for member in archive}
    return lambda name: archive.extractfile(members[name]) if name in members else None


@contextmanager
def open_stored(path: Path, name: str, tag: str | None = None) -> Iterator[Image]:
    with ExitStack() as held:
        if not (path.is_dir() or (path.is_file() and tarfile.is_tarfile(path))):
            raise Error(f"{name} is not an image. {KINDS}")
        try:
            archive = None if path.is_dir() else held.enter_context(tarfile.open(path))
            opener = _in_archive(archive) if archive else _in_directory(path)
            image = _Reader(name, opener, tag).read()
        except UNREADABLE as error:
            raise damage(name, str(error)) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise damage(name, f"its manifest or config is not valid ({error!r})") from None
        yield image
