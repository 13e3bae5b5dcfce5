"""From what a user types to an open image."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked
from triton_runtime.base.process import Command
from triton_runtime.base.redaction import without_secrets
from triton_runtime.shipping.images.stored import KINDS, Image, open_stored

log = logging.getLogger(__name__)

REGISTRY = "TRITON_IMAGE_REGISTRY"
ON_DISK = re.compile(r"^(oci|oci-archive|docker-archive|dir):")
REFERENCE = re.compile(
    r"(?:(?P<host>localhost|[\w.-]+:\d+|[\w-]+\.[\w.-]+)/)?"
    r"(?P<name>[a-z0-9][a-z0-9._/-]*)(?P<tag>:\w[\w.-]*)?(?P<digest>@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
LOOPBACK = re.compile(r"(localhost|127(\.\d+){3})(:\d+)?")


def file_cache(user_cache: Path) -> Path:
    """Where `pin server` leaves files by their SHA-256, so that no build downloads them again."""
    return user_cache / "triton-runtime-images"


@dataclass(frozen=True)
class ImageSource:
    text: str
    """An absolute path with any :TAG, or a reference."""
    digest: str | None = None
    """What the reference stood for when it was pinned."""

    @classmethod
    def parse(cls, typed: str) -> "ImageSource":
        local = ON_DISK.sub("", typed)
        if local and _split(local):
            return cls(os.path.abspath(local))  # noqa: PTH100
        found = REFERENCE.fullmatch(typed.strip().removeprefix("docker://"))
        if not (found and (found["tag"] or found["digest"])) or local != typed:
            shown = without_secrets(repr(typed))
            raise Error(f"{shown} is neither a path that exists nor NAME:TAG. {KINDS}")
        return cls(found[0])

    def _pull(self, directory: Path, environment: Mapping[str, str]) -> None:
        if not (found := REFERENCE.fullmatch(self.text)):
            raise Error(f"{self.text!r} is not an image's reference. Pin the server again.")
        if not (host := found["host"] or environment.get(REGISTRY, "").strip().rstrip("/")):
            raise Error(
                f"{self.text} names no registry. Put its host first, as in the pull command "
                f"of NGC's catalog, or set {REGISTRY} to that host."
            )
        if not (skopeo := shutil.which("skopeo", path=environment.get("PATH", os.defpath))):
            raise Error(f"{self.text} is in a registry, and skopeo is not on PATH. Install it.")
        version = f"@{self.digest}" if self.digest else found["digest"] or found["tag"]
        reference = f"{host}/{found['name']}{version}"
        # As with Docker, a registry on this host needs no TLS.
        flags = ["--src-tls-verify=false"] * bool(LOOPBACK.fullmatch(host.partition("/")[0]))
        platform = ("--override-os=linux", "--override-arch=amd64")
        places = (f"docker://{reference}", f"oci:{directory}")
        log.info("downloading %s", reference)
        result = Command(
            [skopeo, *platform, "copy", "--preserve-digests", *flags, *places], environment
        ).ask("")
        if result.returncode:
            said = result.stderr.strip().rpartition("msg=")[2].strip('"').replace('\\"', '"')
            raise Error(f"skopeo could not get {reference}: {said}. Check the name and the login.")

    @contextmanager
    def open(self, scratch: Path, environment: Mapping[str, str]) -> Iterator[Image]:
        """An image from a registry takes its compressed size in `scratch`."""
        if self.text.startswith("/"):
            if not (found := _split(self.text)):
                raise Error(f"the image {self.text} is gone. Put it back, or pin the server again.")
            with open_stored(found[0], self.text, found[1]) as image:
                yield image
            return
        # Until it has been used, so that skopeo finds the layers of a pull that was interrupted.
        directory = scratch / f"pull-{hashlib.sha256(os.fsencode(self.text)).hexdigest()[:12]}"
        with locked(directory.with_suffix(".lock")):
            for unfinished in (*directory.glob("oci-put-blob*"), *directory.glob("index.json")):
                unfinished.unlink()
            self._pull(directory, environment)
            try:
                with open_stored(directory, self.text) as image:
                    yield image
            except Error:
                shutil.rmtree(directory)  # It may be damaged.
                raise
            shutil.rmtree(directory)


def _split(text: str) -> tuple[Path, str | None] | None:
    """A path that exists, and the tag after it."""
    ends = [len(text), *(found.start() for found in re.finditer(":", text) if found.start())]
    end = next((end for end in ends if os.path.lexists(text[:end])), None)
    return None if end is None else (Path(text[:end]), text[end + 1 :] or None)
