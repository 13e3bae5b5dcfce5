"""A closure as an OCI image archive, whose bytes depend on nothing but the closure."""

import hashlib
import io
import json
import os
import tarfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from triton_runtime import __version__
from triton_runtime.base.errors import Error
from triton_runtime.base.files import require_space
from triton_runtime.base.text import Json
from triton_runtime.deployment.locations import BUNDLED
from triton_runtime.host import private
from triton_runtime.shipping.bundle import archive
from triton_runtime.shipping.nix.nar import BLOCK_BYTES
from triton_runtime.shipping.nix.paths import PathInfo
from triton_runtime.shipping.nix.store import PackageStore

OWN_LAYER_BYTES = 4 * 2**20
MAX_OWN_LAYERS = 100  # Overlay file systems stop at about 125.
USER, HOME, PREFIX = 65532, "/var/lib/triton", "/opt/triton"
MEDIA, NAME = "application/vnd.oci.image", "triton-runtime"
SECOND = 10**9

CONFIG = {
    "User": f"{USER}:{USER}",
    "Env": [
        f"PATH={PREFIX}/bin:/bin",
        f"HOME={HOME}",
        # Loopback would be the container's own.
        "TRITON_HOST=0.0.0.0",
        "TRITON_OPENAI_FRONTEND=true",
    ],
    "Cmd": ["/bin/sh", "-c", "triton-resolve-model && exec triton-serve"],
    "ExposedPorts": {f"{port}/tcp": {} for port in (8000, 8001, 8002, 9000)},
    "WorkingDir": HOME,
    # All that it writes is here or in /tmp, so the rest may be read-only.
    "Volumes": {HOME: {}},
    "Healthcheck": {
        "Test": ["CMD", "triton-runtime", "status"],
        "Interval": 15 * SECOND,
        "Timeout": 20 * SECOND,
        "StartPeriod": 600 * SECOND,
        "Retries": 3,
    },
}
# For a release that was made from a deployment file, which a plain `run` serves.
FOR_DEPLOYMENT = {
    "Env": [
        f"PATH={PREFIX}/bin:/bin",
        f"HOME={HOME}",
        "TRITON_HOST=0.0.0.0",
        "TRITON_HTTP_PORT=8000",
    ],
    "Cmd": ["triton-runtime", "run"],
    "ExposedPorts": {"8000/tcp": {}},
}


def _labels(release: Path) -> dict[str, str]:
    standard = {
        "title": NAME,
        "description": "NVIDIA Triton Inference Server, with its backends and models",
        "version": __version__,
        "revision": release.name,
    }
    return {f"org.opencontainers.image.{name}": text for name, text in standard.items()}


def _info(path: Path | str, kind: bytes, mode: int, **fields: Any) -> tarfile.TarInfo:
    info = tarfile.TarInfo(str(path).lstrip("/"))
    # The time that Nix gives every file.
    for name, value in {"type": kind, "mode": mode, "mtime": 1, **fields}.items():
        setattr(info, name, value)
    return info


def _add_tree(layer: tarfile.TarFile, path: Path, name: str) -> None:
    if path.is_symlink():
        layer.addfile(_info(name, tarfile.SYMTYPE, 0o777, linkname=os.readlink(path)))  # noqa: PTH115
    elif path.is_dir():
        layer.addfile(_info(name, tarfile.DIRTYPE, 0o555))
        for entry in sorted(path.iterdir()):
            _add_tree(layer, entry, f"{name}/{entry.name}")
    else:
        status = path.stat()
        mode = 0o555 if status.st_mode & 0o100 else 0o444
        with path.open("rb") as file:
            layer.addfile(_info(name, tarfile.REGTYPE, mode, size=status.st_size), file)


def _add_packages(store: PackageStore, paths: list[str], layer: tarfile.TarFile) -> None:
    for directory in ("nix", "nix/store"):
        layer.addfile(_info(directory, tarfile.DIRTYPE, 0o755))
    for path in paths:
        _add_tree(layer, store.on_disk(path), path)


def _add_system(root: Path, shell: Path, layer: tarfile.TarFile) -> None:
    for directory in ("bin", "etc", "opt", "var", "var/lib"):
        layer.addfile(_info(directory, tarfile.DIRTYPE, 0o755))
    layer.addfile(_info("tmp", tarfile.DIRTYPE, 0o1777))
    # OpenShift runs it as any user, and runc gives a volume this mode but not this owner.
    layer.addfile(_info(HOME, tarfile.DIRTYPE, 0o1777, uid=USER))
    for name, target in (("bin/sh", shell), (PREFIX, root)):
        layer.addfile(_info(name, tarfile.SYMTYPE, 0o777, linkname=str(target)))
    accounts = {
        "etc/group": f"root:x:0:\ntriton:x:{USER}:\n",
        "etc/passwd": f"root:x:0:0::/:/bin/sh\ntriton:x:{USER}:{USER}::{HOME}:/bin/sh\n",
    }
    for name, text in accounts.items():
        info = _info(name, tarfile.REGTYPE, 0o644, size=len(text))
        layer.addfile(info, io.BytesIO(text.encode()))


def _groups(closure: Mapping[str, PathInfo]) -> Iterator[list[str]]:
    """Each large package alone, so that images share it, and then the rest."""
    by_size = sorted(closure, key=lambda path: (-closure[path].size, path))
    large = [path for path in by_size[:MAX_OWN_LAYERS] if closure[path].size >= OWN_LAYER_BYTES]
    yield from ([path] for path in large)
    if rest := sorted(closure.keys() - set(large)):
        yield rest


class _Blob(io.RawIOBase):
    """A member of the archive. Its name is its hash, so its header is written last."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._start = file, file.tell()
        self._digest, self._size = hashlib.sha256(), 0
        file.write(bytes(archive.RECORD))

    def write(self, block: Any) -> int:
        self._digest.update(block)
        self._size += len(block)
        return self._file.write(block)

    def tell(self) -> int:
        return self._size

    def finish(self, media_type: str) -> Json:
        sha256 = self._digest.hexdigest()
        self._file.write(archive.padding(self._size))
        self._file.seek(self._start)
        self._file.write(archive.header(f"blobs/sha256/{sha256}", self._size))
        self._file.seek(0, os.SEEK_END)
        return {"mediaType": media_type, "digest": f"sha256:{sha256}", "size": self._size}


def _write_layer(file: BinaryIO, fill: Callable[[tarfile.TarFile], None]) -> Json:
    blob = _Blob(file)
    with tarfile.TarFile(fileobj=blob, mode="w", encoding="utf-8", copybufsize=BLOCK_BYTES) as tar:
        fill(tar)
    return blob.finish(f"{MEDIA}.layer.v1.tar")


def _encode(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def _write_json(file: BinaryIO, kind: str, document: object) -> Json:
    blob = _Blob(file)
    blob.write(_encode(document))
    return blob.finish(f"{MEDIA}.{kind}.v1+json")


def _indexes(manifest: Json, config: Json, layers: list[Json], tag: str) -> dict[str, object]:
    def member(blob: Json) -> str:
        return f"blobs/{blob['digest'].replace(':', '/')}"

    # Skopeo takes the tag from the first, and Podman and containerd the name from the second.
    names = {"org.opencontainers.image.ref.name": tag}
    named = manifest | {
        "annotations": names | {"io.containerd.image.name": f"localhost/{NAME}:{tag}"}
    }
    docker = {"Config": member(config), "Layers": list(map(member, layers))}
    return {
        "index.json": {"schemaVersion": 2, "manifests": [named]},
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        # For `docker load`.
        "manifest.json": [docker | {"RepoTags": [f"{NAME}:{tag}"]}],
    }


def write_image(store: PackageStore, root: Path, file: Path, tag: str) -> str:
    """Return the image's digest."""
    closure = store.closure([root])

    def has(path: str | Path, program: str) -> bool:
        return os.path.lexists(store.follow(Path(path, "bin")) / program)

    shell = next((Path(path, "bin/bash") for path in closure if has(path, "bash")), None)
    if shell is None or not has(root, "triton-serve"):
        raise Error(f"{root} cannot serve by itself. Give triton-env, or another mkEnv package.")
    size = sum(info.size for info in closure.values())
    require_space(file.parent, size, "Free some, or write it elsewhere.")
    fillers = [partial(_add_packages, store, paths) for paths in _groups(closure)]
    with private.scratch_in(file.parent) as scratch, (scratch / "image").open("wb") as out:
        layers = [_write_layer(out, f) for f in (*fillers, partial(_add_system, root, shell))]
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        system = {"architecture": "amd64", "os": "linux", "created": "1970-01-01T00:00:01Z"}
        own = CONFIG | {"Labels": _labels(root)}
        if store.follow(root / BUNDLED).exists():
            own |= FOR_DEPLOYMENT
        config = _write_json(out, "config", system | {"config": own, "rootfs": rootfs})
        head = {"schemaVersion": 2, "mediaType": f"{MEDIA}.manifest.v1+json"}
        manifest = _write_json(out, "manifest", head | {"config": config, "layers": layers})
        indexes = _indexes(manifest, config, layers, tag).items()
        out.writelines(archive.serialise(archive.Entry.of(n, _encode(d)) for n, d in indexes))
        out.flush()
        os.fsync(out.fileno())
        (scratch / "image").rename(file)
    return str(manifest["digest"])
