"""Becomes the stub that suits a model: the one for the Python and the numpy of its environment.

A stub takes its environment from the first python3 on PATH. That is ours, with the model's own
packages ahead of the rest, unless the config names another in EXECUTION_ENV_PATH.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

STUB = "triton_python_backend_stub"
PYTHON = f"3.{sys.version_info.minor}"
PACKAGES, LISTING = "python-packages", "python-path.txt"
# Our backends have this file. They run on their own packages, whatever a config says.
OUR_BACKEND = "imports.txt"
DEFAULTS = {
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONNOUSERSITE": "1",
    # A new __pycache__ would damage the store when run as root, and reload the model in poll mode.
    "PYTHONDONTWRITEBYTECODE": "1",
}
# They are meant for the host's Python. triton_stub.py gives them back.
HIDDEN = ("PYTHONPATH", "PYTHONHOME")
UNPACKED = "/tmp/python_env_*"

OURS = Path(sys.argv[1])


class Refusal(Exception):
    """Why the model cannot start."""


def listed(file: Path) -> list[Path]:
    lines = file.read_bytes().splitlines() if file.exists() else []
    return [Path(os.fsdecode(line)) for line in lines if line]


def numpy_major(directories: Iterable[Path]) -> int | None:
    """Of the one that an import would find."""
    for directory in directories:
        if (directory / "numpy/__init__.py").exists():
            return 2 if any(directory.glob("numpy/_core/_multiarray_umath.*.so")) else 1
    return None


def prepend(variables: dict[str, str], name: str, *directories: Path) -> None:
    variables[name] = ":".join(filter(None, (*map(str, directories), variables.get(name))))


def servers_library_path() -> str:
    try:
        entries = Path(f"/proc/{os.getppid()}/environ").read_bytes().split(b"\0")
    except OSError:  # As for a server with capabilities.
        return os.environ.get("LD_LIBRARY_PATH", "")
    found = (entry for entry in entries if entry.startswith(b"LD_LIBRARY_PATH="))
    return os.fsdecode(next(found, b"").partition(b"=")[2])


def through_loader(stub: Path, before: list[Path], variables: dict[str, str]) -> list[str] | None:
    """Under Nix, for binaries that expect the libraries of an ordinary host."""
    if not (lines := listed(OURS / "loader.txt")):
        return None
    loader, *libraries = lines
    search = dict(variables)
    prepend(search, "LD_LIBRARY_PATH", *before, *libraries)
    return [str(loader), "--library-path", search["LD_LIBRARY_PATH"], str(stub)]


def in_our_environment(owners: list[Path], variables: dict[str, str]) -> list[str]:
    """`owners` are the directories of the model and of its backend, which may list packages."""
    directories = [path for owner in owners for path in listed(owner / LISTING)]
    if has_packages := bool(owners) and (owners[0] / PACKAGES).is_dir():
        if not (packages := owners[0] / PACKAGES / PYTHON).is_dir():
            cause = f"its requirements were installed for another Python than {PYTHON}."
            raise Refusal(f"{cause} Add it again with triton-runtime models add.")
        directories.insert(0, packages.resolve())  # An update must not change a running model.
    major = numpy_major([*directories, *listed(OURS / LISTING)]) or 1
    stub = OURS / "bin" / ("numpy2" if major == 2 else "") / STUB
    if not stub.exists():
        raise Refusal(f"the stub of the pinned server cannot use numpy {major}. Ask for numpy<2.")
    variables["_TRITON_STUB_PATH"] = "\n".join(map(str, directories))
    for name in filter(variables.__contains__, HIDDEN):
        variables[f"_TRITON_STUB_{name}"] = variables.pop(name)
    prepend(variables, "PATH", OURS / "bin")
    variables["LD_LIBRARY_PATH"] = variables["_TRITON_STUB_LD_LIBRARY_PATH"] = (
        servers_library_path()
    )
    # A stub whose model has an EXECUTION_ENV_PATH dies unless this has two entries.
    libraries = (OURS / "lib", OURS / "portable/lib", *listed(OURS / "library-path.txt"))
    prepend(variables, "LD_LIBRARY_PATH", *libraries)
    return (has_packages and through_loader(stub, [], variables)) or [str(stub)]


def prefixes_of(environment: Path) -> list[Path]:
    """Its own, and for a venv also that of the Python which made it."""
    config = environment / "pyvenv.cfg"
    lines = config.read_text().splitlines() if config.exists() else []
    pairs = (line.partition("=") for line in lines)
    homes = (Path(value.strip()) for name, _, value in pairs if name.strip() == "home")
    return [environment, *(home.parent for home in homes)]


def why_not(command: list[str], variables: dict[str, str]) -> str | None:
    """Given no arguments, a stub that can start says so."""
    import subprocess

    try:
        trial = subprocess.run(command, env=variables, capture_output=True, errors="replace")
    except OSError as error:
        return error.strerror
    said = (trial.stderr + trial.stdout).strip()
    return None if "Expected 9 arguments" in said else said.rpartition(f"{STUB}: ")[2]


def in_execution_environment(environment: Path, variables: dict[str, str]) -> list[str]:
    found = (path.parent.suffix[1:] for path in environment.glob("lib/python3.*/site-packages"))
    if not (minor := max((int(text) for text in found if text.isdecimal()), default=0)):
        raise Refusal("its EXECUTION_ENV_PATH holds no Python 3. Pack it again with conda-pack.")
    python, prefixes = f"3.{minor}", prefixes_of(environment)
    title = f"its EXECUTION_ENV_PATH has Python {python}"
    major = numpy_major(prefix / f"lib/python{python}/site-packages" for prefix in prefixes)
    if major is None:
        raise Refusal(f"{title} and no numpy, which Triton needs. Install it there.")
    stub = OURS / f"portable/{python}-numpy{major}" / STUB
    if not stub.exists() and (python, major) == (PYTHON, 1):
        stub = OURS / "bin" / STUB  # All that a pinned server has.
    if not stub.exists():
        known = sorted(path.name for path in OURS.glob("portable/3.*")) or [f"{PYTHON}-numpy1"]
        raise Refusal(f"{title} and numpy {major}. This server has stubs for {', '.join(known)}.")

    libraries = [*(prefix / "lib" for prefix in prefixes), OURS / "portable/lib"]
    prepend(variables, "PATH", environment / "bin")
    variables["LD_LIBRARY_PATH"] = servers_library_path()
    prepend(variables, "LD_LIBRARY_PATH", *libraries, OURS / "lib")
    if minor < 11:  # These stubs know no PYTHONUTF8.
        variables["LC_ALL"] = "C.UTF-8"
    # It was made for an ordinary host, so the host's own loader comes first.
    command: list[str] | None = [str(stub)]
    if (reason := why_not([str(stub)], variables)) and (
        command := through_loader(stub, libraries, variables)
    ):
        variables["LOCPATH"] = str(OURS / "locale")
        reason = why_not(command, variables)
    if reason or not command:
        fix = " Add libpython to the environment." if "libpython" in str(reason) else ""
        raise Refusal(f"{title}, with which the stub cannot start: {reason}.{fix}")
    return command


def execution_environment() -> Path | None:
    """Triton unpacks it, and its only sign is a new first entry in LD_LIBRARY_PATH."""
    library_path = os.environ.get("LD_LIBRARY_PATH", "")
    first = Path(library_path.partition(":")[0])
    is_environment = first.name == "lib" and (first.parent / "bin/activate").exists()
    return first.parent if is_environment and library_path != servers_library_path() else None


def identity(pid: str) -> str:
    """Return what tells a process from any other that has had its pid, or nothing if it is gone."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if state == b"Z" else f"{pid} {int(fields[18])}"


def clear_unpacked(environment: Path) -> None:
    """Mark the directory that this server unpacks archives in, and remove those of dead servers.

    Triton removes its own only when it exits in order, and each may have gigabytes.
    """
    import shutil

    home = environment.parent
    if not home.match(UNPACKED):
        return
    mark = f".server-in-{Path('/proc/self/ns/pid').stat().st_ino}"  # Other pids mean nothing here.
    if not (home / mark).is_symlink():
        with suppress(OSError):
            (home / mark).symlink_to(identity(str(os.getppid())))
    for other in home.parent.glob(Path(UNPACKED).name):
        with suppress(OSError):
            server = str((other / mark).readlink())
            if other.lstat().st_uid == os.geteuid() and identity(server.split()[0]) != server:
                shutil.rmtree(other)


def model_directory(file: Path) -> Path:
    """Of MODEL/VERSION/FILE, where FILE may have directories of its own."""
    return next((path for path in file.parents if path.name.isdecimal()), file.parent).parent


def main(arguments: list[str]) -> NoReturn:
    """The first argument is the model's file, and the last a Python-based backend or DEFAULT."""
    file, *rest, backend = " ".join(arguments[:-8]), *arguments[-8:]  # bash splits at a space.
    owners = [model_directory(Path(file)), *([] if backend == "DEFAULT" else [Path(backend)])]
    # For `status`, since the repository's link may lead elsewhere by the time that it asks.
    variables = DEFAULTS | dict(os.environ, _TRITON_STUB_MODEL_DIRECTORY=str(owners[0].resolve()))
    try:
        if backend == "DEFAULT" and not any(map(os.path.exists, (file, f"{file}c"))):
            raise Refusal(f"{file} is missing. Add it, or remove that version.")
        if (environment := execution_environment()) and not Path(backend, OUR_BACKEND).exists():
            clear_unpacked(environment)
            command = in_execution_environment(environment, variables)
        else:
            command = in_our_environment(owners, variables)
    except Refusal as refusal:
        variables = DEFAULTS | dict(os.environ, _TRITON_STUB_REFUSAL=str(refusal))
        command, backend = in_our_environment([], variables), str(OURS / "launcher/refusal")
    os.execve(command[0], [*command, file, *rest, backend], variables)


main(sys.argv[2:])
