"""Loading each model as the offline host will: from the release alone, with no network."""

import logging
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.deployment.locations import BUNDLED
from triton_runtime.host import driver, namespaces, private
from triton_runtime.shipping.bundle.release import Release
from triton_runtime.shipping.nix import nar

log = logging.getLogger(__name__)

KINDS = namespaces.MOUNTS | namespaces.NETWORK
SYSTEM = (Path("/dev"), Path("/proc"), Path("/sys"))
CHOSEN_GPUS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
# It checks the release's deployment file, which is $1, or else every model.
CHECK = (
    'subject=$1; [ -e "$1" ] || subject=$(triton-setup-models) &&'
    ' exec triton-runtime check --load --timeout "$0" "$subject"'
)
COPIED_BYTES = 2**20


def _lay_out(release: Release, node: nar.Node, place: Path, is_large: bool) -> Iterator[Path]:
    """Yield the files that it links to rather than copies."""
    if isinstance(node, Path) and str(node) in release.made:
        node = release.made[str(node)].tree
    if isinstance(node, Mapping):
        place.mkdir()
        # All of a directory or none, as ONNX Runtime wants a graph's data in its real directory.
        sizes = (one.size for one in node.values() if isinstance(one, nar.HostFile))
        has_large = max(sizes, default=0) > COPIED_BYTES
        for name, inner in node.items():
            yield from _lay_out(release, inner, place / name, has_large)
    elif isinstance(node, bytes):
        place.write_bytes(node)
    elif isinstance(node, Path):
        place.symlink_to(node)
    elif isinstance(node, nar.HostFile):
        if is_large and node.path.suffix != ".py":
            place.symlink_to(node.path.resolve())
            yield node.path.resolve()
        else:
            shutil.copy(node.path, place)


def _confine(root: Path, shown: list[Path], shell: Path) -> None:
    namespaces.isolate(KINDS)
    namespaces.begin_root(root, "rehearsal")
    namespaces.show_in_place(shown, root)
    for name in ("bin", "etc", "tmp"):
        (root / name).mkdir(exist_ok=True)
    (root / "bin/sh").symlink_to(shell)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    namespaces.switch_root(root, is_writable=True)


def _command(release: Release, work: Path, own: Mapping[str, str], seconds: float) -> Command:
    home, root = work / "home", work / "root"
    home.mkdir()
    root.mkdir()
    linked = list(_lay_out(release, release.whole.tree, home / "release", False))
    found = driver.find_libraries(own.get("LD_LIBRARY_PATH"))
    libraries = {name: file.resolve() for name, file in found.items()}
    environment = {name: own[name] for name in CHOSEN_GPUS if name in own} | {
        **dict.fromkeys(("HOME", "TMPDIR"), str(home)),
        "HF_HUB_OFFLINE": "1",
        "LD_LIBRARY_PATH": str(driver.expose(libraries, home) or ""),
        "PATH": str(home / "release/bin"),
        "TRITON_VERBOSITY": "0",
        "USER": "triton",
    }
    stored = [Path(path) for path in release.closure if path not in release.made]
    shell = next(filter(Path.exists, (path / "bin/bash" for path in stored)), Path("/bin/sh"))
    arguments = (shell, "-c", CHECK, str(seconds), home / "release" / BUNDLED)
    if cause := namespaces.refusal(KINDS):
        log.warning(
            "this host forbids namespaces (%s), so the models are tried within reach of its "
            "network and its files, which the offline host may lack.",
            cause,
        )
        return Command(arguments, environment)
    whole = dict.fromkeys((*filter(Path.exists, SYSTEM), *stored, home))
    files = dict.fromkeys((*linked, *libraries.values()))
    shown = [*whole, *(file for file in files if whole.keys().isdisjoint((file, *file.parents)))]
    return Command(arguments, environment, partial(_confine, root, shown, shell))


def rehearse(release: Release, environment: Mapping[str, str], seconds: float) -> None:
    if not release.has("bin/tritonserver"):
        raise Error("the release has no server to try its models on. Add one, or give --no-trial.")
    if not release.model_sizes():
        return
    log.info("trying each model from the release alone")
    with private.holding(private.unused_path()) as work:
        with _command(release, work, environment, seconds).running() as child:
            said = child.communicate()[0].decode(errors="replace").strip()
        said = re.sub(rf"{re.escape(str(work))}/\S*?/models/", "", said)
    if child.returncode:
        raise Error(
            f"{said}\nNot every model answers from the release alone, with no network. Give each "
            "all that it reads. For one that cannot run on this host, give --no-trial."
        )
    log.info("%s", said.rpartition("\n")[2])
