"""Assembling the backend directory."""

import logging
from functools import partial
from pathlib import Path

from triton_runtime.base.errors import Error, Problems
from triton_runtime.base.files import require_plain_name
from triton_runtime.host import private
from triton_runtime.host.installation import STUB, Installation, backends_in
from triton_runtime.host.owners import NIX_STORE
from triton_runtime.models.assemble.wheel_backend import python_backend_from_wheel
from triton_runtime.models.store.shelf import Copy, Link, Shelf, Shelved, Tree, mirror
from triton_runtime.models.store.snapshots import Snapshots

log = logging.getLogger(__name__)

# What a Python-based backend borrows from the Python backend.
INJECTED = (STUB, "triton_python_backend_utils.py", "stub-env")


def _libraries(backend: Path) -> list[Path]:
    return sorted(backend.glob("libtriton_*.so"))


def _is_backend(path: Path) -> bool:
    if (path / "model.py").exists() or _libraries(path):
        return True
    log.warning("%s is left out: it has no model.py and no libtriton_%s.so.", path, path.name)
    return False


def _compiled(source: Path) -> Shelved:
    """Triton refuses a library that is a link out of its directory."""
    whole = source.resolve()
    linked = [library for library in _libraries(whole) if library.resolve().parent != whole]
    if not linked:
        return whole
    return mirror(source) | {library.name: Copy.of(library) for library in linked}


def _python_based(source: Path, python: Shelved | None, assembled_python: Path) -> Shelved:
    if python is None:
        raise Error(f"{source} runs on the Python backend. Install triton-python-backend.")
    names = {entry.name for entry in python.iterdir()} if isinstance(python, Path) else set(python)
    available = {name.partition("/")[0] for name in names}
    injected: Tree = {name: Link(assembled_python / name) for name in INJECTED if name in available}
    return injected | mirror(source)


def assemble_backends(installation: Installation) -> Path:
    """Return the backend directory. Nothing changes if any backend is at fault."""
    installation.claim_cache()
    shelf = Shelf(installation.assembled_backends)
    with shelf.lock():
        sources = shelf.discover(installation.backend_sources, _is_backend, backends_in)
        contents = {name: _compiled(path) for name, path in sources.items() if _libraries(path)}
        if "python" not in contents and installation.wheel:
            contents["python"] = python_backend_from_wheel(installation.wheel)
        problems = Problems()
        for name, source in sources.items():
            with problems.gather():
                require_plain_name(name, repr(str(source)))
                if name not in contents:
                    python = contents.get("python")
                    contents[name] = _python_based(source, python, shelf.directory / "python")
        problems.raise_any()
        shelf.sync(contents)
        Snapshots(shelf).note_assembly(installation.real_homes, contents)
    return shelf.directory


def backends_to_serve(installation: Installation) -> Path | None:
    """The chosen directory, or else a fresh assembly. None leaves Triton to its own default."""
    if installation.settings.backend_directory:
        return installation.settings.backend_directory
    directory = assemble_backends(installation)
    return directory if any(directory.iterdir()) else None


def backends_for_server(installation: Installation) -> Path | None:
    """Return the backends as they are now, by a path that Triton can pass to a shell.

    They last, with the release that they are from, until this process's server has ended.
    """
    from triton_runtime.host import releases  # It needs psutil, which an activation does not.

    releases.hold(installation)
    directory = backends_to_serve(installation)
    if directory is None or not directory.is_dir():
        return directory
    if installation.release and installation.is_assembled(directory, "backends"):
        snapshots = Snapshots(Shelf(installation.assembled_backends))
        assemble = partial(assemble_backends, installation)
        directory = snapshots.take(installation.real_homes, assemble)
    elif directory.resolve().is_relative_to(NIX_STORE):
        directory = directory.resolve()
    return private.plain_path(directory)
