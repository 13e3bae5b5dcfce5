"""A graph and its options against the ONNX Runtime that our backend has on this host."""

import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from triton_runtime.base.files import source_of
from triton_runtime.base.process import Command
from triton_runtime.base.text import Json, read_text
from triton_runtime.repository.findings import names_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.onnx import Demands
from triton_runtime.repository.onnx.summary import remembered
from triton_runtime.repository.schema import enum_name

SHRINKAGE = "memory.enable_memory_arena_shrinkage"
STANDARD_DOMAINS = {"": "ai.onnx", "ai.onnx.ml": "ai.onnx.ml"}


@cache
def _abilities(backend: Path, memory: Path | None) -> Json:
    """Empty if it cannot be asked. It is asked in a process of its own, as it starts threads."""
    program, listing = Path(__file__).with_name("abilities.py"), backend / "python-path.txt"

    def ask() -> Json:
        wheels = read_text(listing).splitlines() if listing.exists() else []
        command = Command([sys.executable, "-PB", program, *wheels], {"ORT_DISABLE_TELEMETRY": "1"})
        result = command.ask("")
        return {} if result.returncode else dict(json.loads(result.stdout))

    installed = listing if listing.exists() else source_of("onnxruntime")
    return remembered(backend, (program, installed), memory, ask)


def _unmet(demands: Demands, abilities: Json, has_own_operators: bool) -> Iterator[tuple[str, str]]:
    runtime = f"ONNX Runtime {abilities['version']}"
    if abilities["ir"] and demands.ir_version > abilities["ir"]:
        cause = f"it has IR version {demands.ir_version}, and {runtime} reads up to"
        yield f"{cause} {abilities['ir']}.", f"Save it with ir_version = {abilities['ir']}."
    for domain, title in STANDARD_DOMAINS.items():
        if (opset := demands.opsets.get(domain, 0)) > (newest := abilities["opsets"][domain]):
            cause = f"it uses opset {opset} of {title}, and {runtime} has up to {newest}."
            yield cause, f"Export it with opset {newest} or lower."
    for domain, names in () if has_own_operators else demands.operators.items():
        since, opset = abilities["since"].get(domain, {}), demands.opsets.get(domain, sys.maxsize)
        if plugins := [name for name in names if name.endswith("_TRT")]:
            fix = "Export it without them, or build a plan for the tensorrt backend."
            yield f"it uses TensorRT's plugins {names_text(plugins)}.", fix
        if unknown := [n for n in names if since.get(n, opset + 1) > opset and n not in plugins]:
            cause = f"{runtime} has no operator {names_text(unknown)} in the opset that it imports."
            yield cause, "Export it with standard operators, or add op_library_filename."


def check_graph(model: Model, file: Path, demands: Demands) -> None:
    backend = model.target.homes.get("onnxruntime")
    is_ours = backend and (backend / "imports.txt").exists()
    if backend and is_ours and (abilities := _abilities(backend, model.target.memory)):
        has_own_operators = bool(model.config.model_operations.op_library_filename)
        for cause, fix in _unmet(demands, abilities, has_own_operators):
            model.error(file, cause, fix)
    else:
        model.doubt = "we cannot ask its ONNX Runtime which operators it has"


def check_devices(model: Model) -> None:
    """The options that suit only a GPU, or only NVIDIA's backend."""
    kinds = {enum_name(group, "kind") for group in model.config.instance_group} or {"KIND_AUTO"}
    has_gpu = model.target.has_gpu
    arenas = model.parameter(SHRINKAGE) or ""
    if "gpu" in arenas and ("KIND_CPU" in kinds or ("KIND_AUTO" in kinds and has_gpu is False)):
        cause = f"{SHRINKAGE} is {arenas!r} for an instance on the CPU, which has no such arena."
        model.error(("parameters", SHRINKAGE), cause, "Use cpu:0.")
    is_on_gpu = "KIND_GPU" in kinds or ("KIND_AUTO" in kinds and has_gpu)
    for side in ("cpu", "gpu")[: 1 + bool(is_on_gpu)] if model.runs_in_stub else ():
        at = ("optimization", "execution_accelerators", f"{side}_execution_accelerator")
        for accelerator in getattr(model.config.optimization.execution_accelerators, at[-1]):
            if (side, accelerator.name) != ("gpu", "cuda"):
                fix = "Remove it, or use triton-onnxruntime-backend-nvidia."
                model.error(at, f"this backend has no {accelerator.name} accelerator.", fix)
