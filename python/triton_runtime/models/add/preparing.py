"""Recording a model's reference answers, exporting it or lowering its precision, once."""

import logging
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file, require_space
from triton_runtime.base.process import Command
from triton_runtime.models.download.downloader import FREE_SPACE
from triton_runtime.models.recipes.layout import Layout, Preparation
from triton_runtime.models.store.manifest import Manifest, hash_json
from triton_runtime.models.store.models import ModelStore
from triton_runtime.repository.backends import backend_named
from triton_runtime.repository.backends.transformers import Engines
from triton_runtime.repository.fitting import fit
from triton_runtime.repository.target import Target

log = logging.getLogger(__name__)

# The instructions without which each precision is slower than fp32 on a CPU.
CPU_FLAGS = {"int8": "avx2", "bf16": "avx512_bf16|amx_bf16"}


def _gains(precision: str, engines: Engines, cpu_info: Path = Path("/proc/cpuinfo")) -> bool:
    if precision == "fp32" or (precision != "int8" and engines.has_torch_on_gpu):
        return True
    flags = CPU_FLAGS.get(precision)
    return bool(flags and re.search(rf"\b({flags})\b", cpu_info.read_text()))


def require_gain(precision: str, engines: Engines) -> None:
    """Refuse a precision that would be no faster than fp32 here."""
    if not _gains(precision, engines):
        usable = ", ".join(one for one in ("fp32", *CPU_FLAGS) if _gains(one, engines))
        raise Error(f"{precision} is no faster on this host's hardware. Use one of: {usable}.")


def require_backend(layout: Layout, target: Target) -> None:
    """Before any weights are fetched. A host that only stores or ships a graph needs none."""
    url, plan, engines = layout.listing.origin.url, layout.preparation, Engines.of(target)
    if plan and plan.has_weights and not engines.has_library(plan.task):
        if plan.why_torch:
            need = f"depends on {plan.why_torch}, which"
        else:
            need = "has no ONNX file, and exporting it" if plan.exports else f"for {plan.task}"
        fix = engines.how_to_get_torch
        if not plan.why_torch and any(path.endswith(".onnx") for path in layout.listing.files):
            fix += " Or give --task tensors, for its ONNX file as a plain graph."
        lacking = "sentence-transformers" if engines.has_torch else "PyTorch and transformers"
        raise Error(f"{url} {need} needs {lacking}. {fix}")
    is_needed = target.must_serve or (plan and plan.has_work)
    if is_needed and layout.backend and layout.backend not in target.homes:
        fix = backend_named(layout.backend).how_to_install(target)
        raise Error(f"{url} needs the {layout.backend} backend, which is not installed. {fix}.")
    if layout.llm and target.cards:
        fit(layout.llm, target.cards)
    if plan:
        require_gain(plan.precision, engines)


def _key(layout: Layout) -> str:
    """Return the cache key of a preparation."""
    assert layout.preparation
    fetched = {path: file.key for path, file in layout.fetched.items()}
    written = {path: content.hex() for path, content in layout.written.items()}
    version = layout.recipe.version if layout.recipe else None
    return f"prepared:{hash_json([fetched, written, layout.preparation.arguments, version])}"


@dataclass(frozen=True)
class Preparer:
    store: ModelStore
    engines: Engines
    scratch: Path
    """On the store's file system."""
    environment: Mapping[str, str]

    def earlier(self, layout: Layout) -> Manifest | None:
        """What was made of the same files before, which then need not be fetched."""
        store, plan = self.store, layout.preparation
        sha256 = store.digests.get(_key(layout)) if plan and plan.has_work else None
        if not (sha256 and store.has_manifest(sha256)):
            return None
        made = store.manifest(sha256)
        return made if all(store.blobs.has(one.sha256) for one in made.files.values()) else None

    def _run(self, name: str, plan: Preparation, version: Path) -> None:
        assert self.engines.home
        # Ours come last, for the onnx package that quantising needs.
        search = ":".join(map(str, (*self.engines.search_path, *filter(None, sys.path))))
        program = [sys.executable, "-B", str(self.engines.home / "hub_export.py")]
        variables = {**self.environment, "PYTHONPATH": search}
        log.info(
            "%s: %s, once", name, "exporting to ONNX" if plan.exports else "checking its answers"
        )
        result = Command([*program, version, *plan.arguments], variables).ask("")
        log.debug("%s", result.stderr)
        if result.returncode:
            last = result.stderr.strip().rpartition("\n")[2]
            cause = last if result.returncode > 0 else f"signal {-result.returncode} ended it"
            raise Error(f"{name} could not be prepared: {cause}")
        log.info("%s: %s.", name, result.stdout.strip().rpartition("\n")[2])

    def _adopt(self, path: Path) -> str:
        if path.stat().st_nlink > 1:
            return self.store.digests.of(path)
        with path.open("rb") as file:
            os.fsync(file.fileno())
        self.store.blobs.adopt(path, sha256 := hash_file(path))
        return sha256

    def prepared(self, name: str, layout: Layout, fetched: Manifest) -> Manifest:
        if not (layout.preparation and layout.preparation.has_work):
            return fetched
        blobs = self.store.blobs
        if layout.preparation.changes_files:
            require_space(self.scratch, 2 * fetched.size, FREE_SPACE)
        with tempfile.TemporaryDirectory(dir=self.scratch) as work:
            blobs.build(fetched, model := Path(work, "model"))
            try:
                self._run(name, layout.preparation, model / "1")
                made = Manifest.of(model, self._adopt, {})
            finally:
                blobs.remove_tree(model)
        self.store.digests.set(_key(layout), made.sha256)
        return made
