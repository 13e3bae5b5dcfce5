"""Finding the wheels that a model's requirements.txt asks for, through pip and its settings."""

import logging
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from email.parser import BytesParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file, source_of
from triton_runtime.base.process import Command
from triton_runtime.base.redaction import without_secrets
from triton_runtime.base.text import Json
from triton_runtime.repository.requirements import LOCK, PYTHON, REQUIREMENTS, Lock, fingerprint

log = logging.getLogger(__name__)

# It would take these for its own Python, or install somewhere else.
NOT_FOR_PIP = ("PYTHONHOME", "PYTHONPATH", "PIP_PREFIX", "PIP_TARGET", "PIP_USER")
TELLING = re.compile(
    r"(?m)^(?:ERROR: (?!ResolutionImpossible|Ignored)(.*)|    (\S.* (?:requested|depends on) .*))"
)
MAX_REASON_CHARACTERS = 300


def _failure(title: str, said: str) -> Error:
    log.debug("pip said: %s", without_secrets(said))
    reasons = ["".join(found) for found in TELLING.findall(said)] or said.strip().splitlines()[-1:]
    lines = (re.sub(r" \(from versions: .*", "", line)[:MAX_REASON_CHARACTERS] for line in reasons)
    fix = f"Each needs a wheel for Python {PYTHON}, in pip's index or in the model's directory."
    if re.search(r"ConnectionError|SSLError|ProxyError|Retrying", said):
        fix = "pip could not reach its index. Check the network, and PIP_INDEX_URL or PIP_CERT."
    return Error("\n".join([f"{title} cannot be met.", *map(without_secrets, lines), fix]))


def _as_locked(lock: Lock, constraints: Path) -> Iterator[str]:
    """Pip's options for the very same files, of which a newer host might prefer others."""
    parts = [parse_wheel_filename(wheel["file"]) for wheel in lock.wheels.values()]
    constraints.write_text("".join(f"{name}=={version}\n" for name, version, _, _ in parts))
    yield f"--constraint={constraints}"
    yield from {f"--platform={tag.platform}" for *_, tags in parts for tag in tags}


def _requirements_of(wheel: Path) -> list[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        name = next(n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        metadata = BytesParser().parsebytes(archive.read(name), headersonly=True)
    return [Requirement(" ".join(text.split())) for text in metadata.get_all("Requires-Dist", [])]


def _pins(files: list[Path]) -> dict[str, Json]:
    """Nix links a wheel's libraries against those that it requires."""
    wheels = {str(parse_wheel_filename(file.name)[0]): file for file in files}
    asked = {name: _requirements_of(file) for name, file in wheels.items()}
    requires: dict[str, set[str]] = {name: set() for name in wheels}
    pending = [(name, "") for name in wheels]
    for name, extra in pending:
        for needed in asked[name]:
            other = str(canonicalize_name(needed.name))
            if other in wheels and (not needed.marker or needed.marker.evaluate({"extra": extra})):
                requires[name].add(other)
                pending += [(other, more) for more in needed.extras if (other, more) not in pending]
    return {
        name: {"file": f.name, "sha256": hash_file(f), "requires": sorted(requires[name] - {name})}
        for name, f in sorted(wheels.items())
    }


def download(
    model: Path, title: str, lock: Lock | None, into: Path, environment: Mapping[str, str]
) -> Lock:
    """Fill the directory `into`. Only wheels will do, since building a package runs its code."""
    into.mkdir()
    pip = [sys.executable, "-B", str(source_of("pip").with_name("__pip-runner__.py"))]
    options = ["--disable-pip-version-check", "--no-input", "--only-binary=:all:", f"--dest={into}"]
    options += _as_locked(lock, into.with_suffix(".txt")) if lock else ()
    variables = {name: value for name, value in environment.items() if name not in NOT_FOR_PIP}
    result = Command([*pip, "download", *options, f"-r{REQUIREMENTS}"], variables).ask("", model)
    if result.returncode:
        raise _failure(title, (result.stdout + result.stderr).replace(f"{model}/", ""))
    files = sorted(into.iterdir())
    if others := [file.name for file in files if file.suffix != ".whl"]:
        fix = "Build it with pip wheel, put that in the model's directory, and name the file."
        raise Error(f"{title} asks for {others[0]}, which is no wheel. {fix}")
    found = Lock(PYTHON, fingerprint(model), _pins(files))
    for name, wheel in found.wheels.items() if lock else ():
        if lock and wheel["sha256"] != lock.wheels.get(name, {}).get("sha256"):
            fix = f"Check pip's index, or remove {LOCK} to choose afresh."
            raise Error(f"{title}: {wheel['file']} is not the file that is locked. {fix}")
    return found
