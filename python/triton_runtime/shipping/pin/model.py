"""Writing a Nix package for a model on the Hub."""

import logging
from collections.abc import Mapping
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import require_plain_name, write_atomically
from triton_runtime.models.download.downloader import Downloader
from triton_runtime.models.recipes import plan
from triton_runtime.models.recipes.layout import Layout, Preparation, Tools, require_real_file
from triton_runtime.models.sources import Lister
from triton_runtime.models.sources.listing import SourceFile, parents
from triton_runtime.models.store.origin import Origin
from triton_runtime.models.store.records import Choices
from triton_runtime.repository.project import PACKAGE_PREFIX, PIN_FORMAT
from triton_runtime.settings import Network
from triton_runtime.shipping.pin import add_flox_entry

log = logging.getLogger(__name__)

PACKAGE = """\
{{ fetchHub, mkModel }}:
mkModel {{
  name = "{name}";
  src = ./models;
  files = fetchHub ./pin.json;{more}
}}
"""


def _sources(layouts: Mapping[str, Layout]) -> dict[str, SourceFile]:
    fetched = {name: sorted(layout.fetched.items()) for name, layout in layouts.items()}
    return {f"{name}/{path}": file for name in fetched for path, file in fetched[name]}


def _own_files(layouts: Mapping[str, Layout]) -> dict[str, bytes]:
    """What goes in `models/`. Git keeps a directory only for the sake of a file."""
    files: dict[str, bytes] = {}
    for name, layout in layouts.items():
        empty = layout.directories - parents(layout.files)
        written = layout.written | {f"{directory}/.gitkeep": b"" for directory in empty}
        written = written or {".gitkeep": b""}
        files |= {f"models/{name}/{path}": text for path, text in written.items()}
    return files


def _preparing(plan: Preparation | None) -> str:
    if not (plan and plan.has_work):
        return ""
    fields = f'task = "{plan.task}"; engine = "{plan.engine}"; precision = "{plan.precision}";'
    return f"\n  prepare = {{ {fields} }};"


def _require_ours(package: Path) -> None:
    pin = package / "pin.json"
    is_ours = "source" in PIN_FORMAT.read(pin) if pin.exists() else not any(package.glob("[!.]*"))
    if not is_ours or Path(f"{package}.nix").exists():
        cause = f"{package.name} is a package that pin model did not write."
        raise Error(f"{cause} Choose another name.")


def _choices_for(package: Path, origin: Origin, asked: Choices) -> Choices:
    """Return the choices to pin with. A pinned model stays what it is, as its config does."""
    pin = PIN_FORMAT.read(package / "pin.json") if (package / "pin.json").exists() else {}
    if pin.get("repo") != origin.root:
        return asked.for_new_model
    return asked.over(Choices(**pin.get("choices", {})))


def pin_model(
    name: str, origin: Origin, packages: Path, network: Network, choices: Choices
) -> list[Path]:
    """Return the package's directory, and Flox's entry. A later run replaces only the pin."""
    require_plain_name(name, f"the model {name!r}")
    if not origin.is_on_hub:
        raise Error(f"Nix cannot fetch {origin.url}. Use hf://ORG/REPO[@REV][/PATH].")
    if not packages.is_dir():
        advice = "Run this in the checkout or a project, or give --directory."
        raise Error(f"{packages} is not a directory. {advice}")
    package = packages / f"{PACKAGE_PREFIX}{name}"
    _require_ours(package)

    choices = _choices_for(package, origin, choices)
    with Downloader.temporary(name, network) as downloader:
        layouts = plan(name, origin, Tools(Lister(network), downloader.path, choices))
        sources = _sources(layouts)
        # The Hub states the SHA-256 of large files, so weights need no download.
        unhashed = [file for file in sources.values() if not file.sha256]
        downloader.fetch(unhashed)
        for file in unhashed:
            require_real_file(downloader.path(file), file.name)
        files = {
            place: {
                "path": file.name.removeprefix(f"hf://{origin.root}/"),
                "sha256": downloader.content(file).sha256,
            }
            for place, file in sources.items()
        }
    commit = layouts[name].listing.origin.commit
    pin = {"source": origin.url, "repo": origin.root, "revision": commit, "files": files}
    PIN_FORMAT.write(
        package / "pin.json", pin | ({"choices": choices.given} if choices.given else {})
    )
    recipe = PACKAGE.format(name=name, more=_preparing(layouts[name].preparation))
    own = {"default.nix": recipe.encode()} | _own_files(layouts)
    for path, text in own.items():
        if not (package / path).exists():
            write_atomically(package / path, text, 0o644)
        elif path != "default.nix" and (package / path).read_bytes() != text:
            log.warning("%s stays as it is. Remove it and pin again for a new one.", package / path)
    is_in_checkout = packages.resolve().name == "pkgs"
    return [package, *(add_flox_entry(packages.parent, package.name) if is_in_checkout else ())]
