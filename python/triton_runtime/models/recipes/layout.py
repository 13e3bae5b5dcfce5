"""Which of a source's files make the model, and where each goes."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.text import MAX_TEXT_BYTES, read_text
from triton_runtime.models.recipes import configs
from triton_runtime.models.sources.listing import Absent, Listing, SourceFile, parents
from triton_runtime.models.store.origin import Origin, is_confined
from triton_runtime.repository.backends import ARTIFACTS
from triton_runtime.repository.findings import names_text
from triton_runtime.repository.placeholders import LFS_POINTER

NAMES = "|".join(re.escape(artifact.name) for _, artifact in ARTIFACTS)
MODEL_SIGN = re.compile(rf"(?:([^/]+)/)?(?:config\.pbtxt|\d+/(?:{NAMES})(?:/.*)?)")
USUAL_GRAPHS = ("model.onnx", "onnx/model.onnx")
GENERATES_TEXT = re.compile(r"ForCausalLM$|LMHeadModel$|ForConditionalGeneration$")
LLM_SUPPORT_FILE = re.compile(
    r"(config|generation_config|\w*quant\w*_config|\w*processor_config|added_tokens|vocab|merges"
    r"|tokenizer(_config)?|special_tokens_map|chat_template)\.(json|txt|jinja)|[^/]+\.(model|tiktoken)"
)
LLM_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Tools:
    list_files: Callable[[Origin], Listing]
    download: Callable[[SourceFile], Path]


@dataclass(frozen=True)
class Layout:
    listing: Listing
    files: dict[str, SourceFile | bytes]
    """By their path in the model. Bytes are a file that we write."""
    empty_directories: frozenset[str] = field(default_factory=frozenset)
    is_one_of_many: bool = False
    """Whether the listing is of a repository, which then has the steps too."""

    @property
    def directories(self) -> frozenset[str]:
        return self.empty_directories | parents([*self.files, *self.empty_directories])


def require_real_file(path: Path, title: str) -> Path:
    with path.open("rb", buffering=0) as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise Error(
                f"{title} is a Git LFS pointer, not the file itself. "
                "Run git lfs pull where it came from."
            )
    return path


def _as_it_is(listing: Listing, prefix: str) -> Layout:
    def inside(path: str) -> bool:
        return path.startswith(prefix)

    files = {
        path.removeprefix(prefix): listing.files[path] for path in filter(inside, listing.files)
    }
    directories = (path.removeprefix(prefix) for path in filter(inside, listing.directories))
    return Layout(listing, dict(files), frozenset(directories), is_one_of_many=bool(prefix))


def _onnx_model(listing: Listing, path: str, tools: Tools) -> Layout:
    graph, origin = listing.files[path], listing.origin
    config, data = configs.describe_onnx(
        require_real_file(tools.download(graph), graph.name), graph.name
    )
    if not listing.is_one_file:
        origin = replace(origin, path=f"{origin.path}/{path}".lstrip("/"))
    files: dict[str, SourceFile | bytes] = {"config.pbtxt": config, "1/model.onnx": graph}
    for location in (name.removeprefix("./") for name in data):
        if not is_confined(location) or location == "model.onnx":
            raise Error(
                f"{graph.name} keeps data in {location!r}. Export it with the data beside it."
            )
        found = listing.files.get(str(PurePosixPath(path).parent / location))
        try:
            files[f"1/{location}"] = (
                found
                or tools.list_files(origin.beside(location)).files[PurePosixPath(location).name]
            )
        except (Absent, KeyError):
            raise Error(f"{graph.name} needs {location} beside it. Put it there.") from None
    return Layout(listing, files)


def _read_json(listing: Listing, path: str, tools: Tools) -> dict[str, Any]:
    file = listing.files.get(path)
    if file is None or file.size > 16 * MAX_TEXT_BYTES:
        return {}
    local = require_real_file(tools.download(file), file.name)
    try:
        return dict(
            json.loads(read_text(local) if file.size <= MAX_TEXT_BYTES else local.read_bytes())
        )
    except (ValueError, TypeError, RecursionError):
        raise Error(f"{file.name} is not a JSON object. Repair it.") from None


def _llm_weights(listing: Listing, tools: Tools) -> list[str]:
    """In one format: many repositories have the same weights in several."""
    for name in LLM_WEIGHTS:
        index = f"{name}.index.json"
        shards = _read_json(listing, index, tools).get("weight_map")
        if isinstance(shards, dict):
            needed = sorted(set(map(str, shards.values())))
            if missing := [shard for shard in needed if shard not in listing.files]:
                raise Error(
                    f"{listing.origin.url} lacks {names_text(missing)}, of {index}. Add them."
                )
            return [index, *needed]
        if name in listing.files:
            return [name]
    return [path for path in listing.files if re.fullmatch(r"[^/]+\.safetensors", path)]


def _llm(listing: Listing, tools: Tools) -> Layout | None:
    if not any(re.fullmatch(r"[^/]+\.(safetensors|bin)", path) for path in listing.files):
        return None
    architectures = _read_json(listing, "config.json", tools).get("architectures")
    names = architectures if isinstance(architectures, list) else []
    if not any(GENERATES_TEXT.search(str(name)) for name in names):
        return None
    if not (weights := _llm_weights(listing, tools)):
        return None
    chosen = [*filter(LLM_SUPPORT_FILE.fullmatch, listing.files), *weights]
    files: dict[str, SourceFile | bytes] = {
        "config.pbtxt": configs.VLLM_CONFIG,
        "1/model.json": configs.VLLM_ARGUMENTS,
    }
    return Layout(
        listing, files | {f"1/{configs.VLLM_WEIGHTS}/{p}": listing.files[p] for p in chosen}
    )


def lay_out(name: str, listing: Listing, tools: Tools, may_convert: bool = True) -> Layout:
    """Raises Absent if the listing holds no model for `name`."""
    url = listing.origin.url
    signs = filter(None, map(MODEL_SIGN.fullmatch, listing.files))
    models = {found[1] or "" for found in signs} if not listing.is_one_file else set()
    if "" in models:
        return _as_it_is(listing, "")
    if name in models:
        return _as_it_is(listing, f"{name}/")
    if models:
        hint = did_you_mean(name, models) or " Use one of those names, or add its folder's path."
        raise Absent(f"{url} has the models {names_text(sorted(models))}, and not {name!r}.{hint}")
    if may_convert and (layout := _llm(listing, tools)):
        return layout
    graphs = sorted(
        path for path in listing.files if may_convert and path.lower().endswith(".onnx")
    )
    if chosen := [path for path in USUAL_GRAPHS if path in graphs] or graphs[: len(graphs) == 1]:
        return _onnx_model(listing, chosen[0], tools)
    if graphs:
        raise Error(
            f"{url} has several ONNX files: {names_text(graphs)}. "
            f"Name one, as in {url}/{graphs[0]}."
        )
    raise Absent(
        f"{url} has no config.pbtxt, no ONNX file and no LLM's weights. "
        "Export the model to ONNX, or give a folder in Triton's layout."
    )
