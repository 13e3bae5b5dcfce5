"""The build backend of our wheel: Poetry's, with the manual and NVIDIA's binaries added.

Their wheel cannot be a dependency, because it demands numpy 1, and so would keep current releases
of PyTorch and scikit-learn out of the environment. We use none of its Python code.
"""

import base64
import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

NVIDIAS_WHEEL = "nvidia-pytriton==0.7.0"
SHA256 = "21f063ff93bb426d0c06b7a55e7eb9efcfe62c0dddd9a908e9877e18710128df"
PLATFORM = "manylinux_2_35_x86_64"
HOME = "triton_runtime/bundled/nvidia"
MANUAL = ("CHANGELOG.md", "LICENSE", "README.md", "docs/*", "k8s/**/*", "monitoring/*")
KEPT = ("pytriton/tritonserver/", "nvidia_pytriton.libs/")
# Set it for a build with no network, or for a host that has its own server.
WITHOUT_SERVER = "TRITON_RUNTIME_WITHOUT_SERVER"

Member = tuple[zipfile.ZipInfo, bytes]


def __getattr__(hook: str) -> Any:
    if hook.startswith("__"):
        raise AttributeError(hook)
    from poetry.core.masonry import api

    return getattr(api, hook)


def _download(directory: Path) -> Path | None:
    """Pip does the finding, so that the user's index settings apply."""
    requirements = directory / "requirements.txt"
    requirements.write_text(f"{NVIDIAS_WHEEL} --hash=sha256:{SHA256}\n")
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--platform={PLATFORM}"]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input"]
    subprocess.run([*pip, "download", *options, f"-r{requirements}", f"--dest={directory}"])
    return next(directory.glob("*.whl"), None)


def _manual() -> Iterator[Member]:
    """Poetry puts a directory in a package only if it has Python in it."""
    for file in sorted(file for pattern in MANUAL for file in Path().glob(pattern)):
        if file.is_file():
            member = zipfile.ZipInfo(f"triton_runtime/bundled/manual/{file}")
            member.external_attr = 0o100644 << 16
            yield member, file.read_bytes()


def _binaries(nvidias: Path) -> Iterator[Member]:
    with zipfile.ZipFile(nvidias) as theirs:
        for member in theirs.infolist():
            name = member.filename
            if ".dist-info/licenses/" in name:
                name = name.partition("/")[2]
            elif (
                not name.startswith(KEPT) or "/libpython3" in name
            ):  # A stub gets its Python's own.
                continue
            if not member.is_dir():
                moved = zipfile.ZipInfo(f"{HOME}/{name}", member.date_time)
                moved.external_attr = member.external_attr
                yield moved, theirs.read(member)


def _combine(ours: Path, more: Iterable[Member], target: Path) -> None:
    with zipfile.ZipFile(ours) as own, zipfile.ZipFile(target, "w") as combined:
        (record,) = (one for one in own.infolist() if one.filename.endswith(".dist-info/RECORD"))
        lines = own.read(record).decode().splitlines()
        for member, content in more:
            combined.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            lines.append(f"{member.filename},sha256={digest},{len(content)}")
        for member in own.infolist():
            content = "\n".join([*lines, ""]).encode() if member is record else own.read(member)
            combined.writestr(member, content)


def build_wheel(wheel_directory: str, *arguments: Any, **options: Any) -> str:
    """Without the download it still succeeds, since `check` and the clients need no server."""
    name: str = __getattr__("build_wheel")(wheel_directory, *arguments, **options)
    wheel, wants_server = Path(wheel_directory, name), not os.environ.get(WITHOUT_SERVER)
    with tempfile.TemporaryDirectory(dir=wheel_directory) as scratch:
        nvidias = _download(Path(scratch)) if wants_server else None
        if wants_server and not nvidias:
            print(f"warning: {NVIDIAS_WHEEL} was not found, so {name} has no server.")
        more = chain(_manual(), _binaries(nvidias) if nvidias else ())
        _combine(wheel.rename(Path(scratch, "ours")), more, wheel)
    return name
