"""The modules of a sentence-transformers model, and the files that each of them needs."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from triton_runtime.base.errors import Error
from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.models.recipes.layout import Tools
from triton_runtime.models.recipes.pretrained import SUPPORT_FILE, read_json, torch_weights
from triton_runtime.models.sources.listing import Listing
from triton_runtime.repository.sentence_settings import MODULES, Module, parse_modules

SETTINGS_FILE = re.compile(
    r"(modules|normalizer|config_sentence_transformers|[\w-]+_config)\.json"
    r"|additional_chat_templates/[^/]+\.jinja|bpe\.codes|[^/]+\.spm"
)
# Asym is its earlier name.
ROUTERS = ("Router", "Asym")
MOST_MODULES = 256


def needs_own_code(url: str, cause: str) -> Error:
    fix = "Export it to ONNX, or serve it as a Python model."
    return Error(f"{url} needs its own Python code for {cause}, and we run none. {fix}")


def read_modules(listing: Listing, tools: Tools) -> list[Module]:
    if (file := listing.files.get(MODULES)) is None or file.size > MAX_TEXT_BYTES:
        return []
    try:
        return parse_modules(json.loads(tools.download(file).read_bytes()))
    except (ValueError, TypeError, KeyError):
        raise Error(f"{file.name} is not a list of modules. Repair it.") from None


def inside(listing: Listing, directory: str) -> Listing:
    """Return the part of a listing that is below a directory, or all of it for ""."""
    prefix = f"{directory}/" if directory else ""
    own = {
        p.removeprefix(prefix): file for p, file in listing.files.items() if p.startswith(prefix)
    }
    return replace(listing, files=own)


def flattened(listing: Listing, modules: Sequence[Module]) -> Listing:
    """Bring the transformer's files to the top, where early releases of the library did not."""
    if not modules or modules[0].kind != "Transformer":
        return listing
    return replace(listing, files=listing.files | inside(listing, modules[0].directory).files)


def small_files(listing: Listing) -> list[str]:
    """Return the configs and the tokenizer's files at the top of a listing."""
    return [p for p in listing.files if SUPPORT_FILE.fullmatch(p) or SETTINGS_FILE.fullmatch(p)]


def with_routes(listing: Listing, modules: Sequence[Module], tools: Tools) -> list[Module]:
    """Return the modules, followed by those that each Router among them leads to."""
    found = list(modules)
    for module in found:
        if module.class_path.partition(".")[0] != "sentence_transformers":
            raise needs_own_code(listing.origin.url, f"its module {module.class_path[:100]}")
        if len(found) > MOST_MODULES:
            raise Error(f"{listing.origin.url} has over {MOST_MODULES} modules. Repair it.")
        if module.kind in ROUTERS:
            own = inside(listing, module.directory)
            config = read_json(own, "router_config.json", tools)
            routes = (config or read_json(own, "config.json", tools)).get("types") or {}
            for name, class_path in routes.items():
                found.append(Module(str(class_path), f"{module.directory}/{name}".lstrip("/")))
    return found


def module_files(listing: Listing, modules: Sequence[Module], tools: Tools) -> Iterator[str]:
    """Yield the paths of the modules that have a directory, with their weights in one format."""
    for module in modules:
        if module.directory:
            own = inside(listing, module.directory)
            paths = (*small_files(own), *torch_weights(own, tools))
            yield from (f"{module.directory}/{path}" for path in paths)
