"""What a repository is checked for on this host."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.installation import Installation, backends_in
from triton_runtime.repository.backends import backend_named
from triton_runtime.repository.target import NEWEST, OLDEST, Target, Version, parse_version

HOST_LIBRARIES = ("/usr/local/lib", "/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu")


def _server_root(installation: Installation) -> Path | None:
    try:
        return installation.server().resolve().parents[1]
    except Error:
        return None


def _server_version(installation: Installation, root: Path | None) -> Version:
    """Triton has no --version. Our package, like NVIDIA's image, has a file."""
    if root is None or (installation.wheel and root == installation.wheel.resolve()):
        return OLDEST
    file = root / "TRITON_VERSION"
    # For a server that we know nothing of, the newest rules raise no false alarm.
    return (file.is_file() and parse_version(file.read_text(errors="replace"))) or NEWEST


def _homes(installation: Installation, root: Path | None) -> dict[str, Path]:
    parents = [*installation.backend_sources, *([root / "backends"] if root else [])]
    if installation.settings.backend_directory:
        parents = [installation.settings.backend_directory]
    return {
        name: home for parent in reversed(parents) for name, home in backends_in(parent).items()
    }


def _python_backend_has(part: str, installation: Installation, homes: Mapping[str, Path]) -> bool:
    """Return whether the backend has this part of ours. Assembly gives the wheel's all of them."""
    home, wheel = homes.get("python"), installation.wheel
    if wheel and home and home.is_relative_to(wheel.resolve()):
        return not installation.settings.backend_directory
    return home is not None and (home / part).exists()


def _library_path(installation: Installation) -> list[Path]:
    """Under Nix, the loader never looks in the host's own directories."""
    chosen = filter(None, (installation.settings.library_path or "").split(":"))
    return list(map(Path, (*chosen, *(HOST_LIBRARIES if installation.wheel else ()))))


def remembering(installation: Installation) -> Target:
    """For the commands that check the same files at every start."""
    with suppress(Error):
        return replace(find_target(installation), memory=installation.cache() / "graphs")
    return find_target(installation)  # There is no home directory.


def with_backends(target: Target, more: Mapping[str, Path]) -> Target:
    homes = {**target.homes, **more}
    in_stub = {name: backend_named(name).is_python_based(home) for name, home in homes.items()}
    return replace(target, backends=in_stub or None, homes=homes)


def find_target(installation: Installation) -> Target:
    root = _server_root(installation)
    has_gpu = any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg"))
    homes = _homes(installation, root)
    target = Target(
        _server_version(installation, root),
        has_gpu=has_gpu,
        is_from_pip=installation.wheel is not None,
        quotes_paths=_python_backend_has("stub-env/launcher", installation, homes),
        has_utf8_stub=_python_backend_has("stub-env/portable", installation, homes),
        library_path=_library_path(installation),
    )
    return with_backends(target, homes)
