"""Preparing a model once, before it is stored: its reference answers, its export and its precision.

    hub_export.py DIRECTORY TASK ENGINE PRECISION

ENGINE is onnx or torch, or auto for ONNX if that reproduces the model's own library. It prints a
line about what it measured. The directory's files may be links to others, so none is ever written
to.
"""

import logging
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hub_folder import GRAPH, CannotOpen, Folder
from hub_modules import WEIGHTS
from hub_reference import Disagreement, Reference, agreement, placement_for, record, sample_outputs
from hub_tasks import CLASSIFICATION, ENCODER_TASKS, NotFinite

from triton_backend.batches import BadRequest
from triton_backend.config import ConfigError

TORCH_FILES = ("*.safetensors", "*.bin", "*.safetensors.index.json", "*.bin.index.json")
GRAPH_FILES = (GRAPH, f"{GRAPH}[._]data*")
# Protobuf's limit is 2 GiB.
ONE_FILE_BYTES = 2**30


def _is_among(file: Path, patterns: tuple[str, ...]) -> bool:
    return any(map(file.match, patterns))


@contextmanager
def _draft_of(folder: Folder, without: tuple[str, ...]) -> Iterator[Path]:
    """Yield a directory of links to the model's files, except some of those at its top."""
    with tempfile.TemporaryDirectory(dir=folder.path.parent) as name:
        for file in sorted(folder.path.rglob("*")):
            own = Path(name, file.relative_to(folder.path))
            if file.is_dir():
                own.mkdir()
            elif not (file.parent == folder.path and _is_among(file, without)):
                own.symlink_to(file)
        yield Path(name)


def _transformer_of(task: str, folder: Folder) -> tuple[Any, Any]:
    """Return the transformer and its tokenizer, as the model's own library loads them."""
    from hub_torch import open_pipeline

    if task == CLASSIFICATION:
        pipeline = open_pipeline(task, folder, placement_for("fp32", gpu=None))
        return pipeline.model, pipeline.tokenizer
    from hub_sentence import SentenceEngine

    first = SentenceEngine(task, folder, placement_for("fp32", gpu=None)).model[0]
    return first.model, first.tokenizer


def _write_graph(model: Any, output: str, file: Path) -> None:
    import torch
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in model.inputs)
    sizes = dict(enumerate([torch.export.Dim.DYNAMIC] * 2))
    program = torch.onnx.export(
        model,
        example,
        input_names=model.inputs,
        output_names=[output],
        dynamic_shapes=((sizes,) * len(example),),
        dynamo=True,
        verbose=False,
    )
    # It has the paths of this host's libraries, which would change its hash from host to host.
    ClearMetadataAndDocStringPass()(program.model)
    size = sum(4 * parameter.numel() for parameter in model.parameters())
    program.save(file, external_data=size > ONE_FILE_BYTES)


def _export(task: str, source: Folder, draft: Path) -> None:
    """Put a graph in `draft`, with a tokenizer and module weights that need no PyTorch."""
    from hub_torch import Positional, read_weights
    from safetensors.numpy import save_file

    model, tokenizer = _transformer_of(task, source)
    # ONNX Runtime runs the plain form of attention faster than what the fused one becomes.
    model.set_attn_implementation("eager")
    has_head = "ForSequenceClassification" in type(model).__name__
    output = "logits" if has_head else "last_hidden_state"
    _write_graph(Positional(model, tokenizer), output, draft / GRAPH)
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    (draft / "tokenizer.json").unlink(missing_ok=True)
    (draft / "tokenizer.json").write_text(tokenizer.backend_tokenizer.to_str(), "utf-8")
    for file in [file for name in WEIGHTS for file in draft.glob(f"*/{name}")]:
        weights = read_weights(file)
        file.unlink()
        save_file(weights, file.with_name(WEIGHTS[0]))


def _adopt(draft: Path, directory: Path) -> None:
    """Make `directory` like `draft`, whose links stand for the files that stay."""
    for file in [file for file in directory.rglob("*") if not file.is_dir()]:
        if not (draft / file.relative_to(directory)).is_symlink():
            file.unlink()
    for file in list(draft.rglob("*")):
        if file.is_file() and not file.is_symlink():
            file.rename(directory / file.relative_to(draft))


def _try_graph(draft: Path, make: Callable[[], None], reference: Reference) -> tuple[bool, str]:
    """Return whether the graph that `make` leaves in `draft` is right, and how we know."""
    try:
        make()
        return True, reference.check(Folder(draft))
    except OSError:  # A full disk says nothing about the model.
        raise
    except Exception as error:
        return False, _first_line(error)


def _choose_engine(task: str, engine: str, folder: Folder, weights: Folder) -> list[str]:
    """Leave `folder` with a graph that reproduces the library, or else with only its weights."""
    said: list[str] = []
    try:
        reference = record(task, weights)
    except CannotOpen as error:
        if not folder.has_graph:
            raise
        # The recipe has found no setting that the graph leaves out, as on a host with no PyTorch.
        with _draft_of(folder, without=TORCH_FILES) as draft:
            _adopt(draft, folder.path)
        return [f"its own ONNX file is kept with no reference answers, since {error}"]
    except (BadRequest, NotFinite) as error:
        cause = "gives NaN for" if isinstance(error, NotFinite) else f"refuses ({error})"
        said.append(f"its library {cause} the sample inputs, so it has no reference answers")
        reference = None
    if reference and engine != "torch" and folder.has_graph:
        with _draft_of(folder, without=TORCH_FILES) as draft:
            is_right, why = _try_graph(draft, lambda: None, reference)
            if is_right:
                _adopt(draft, folder.path)
                reference.save(folder)
                return [f"its own ONNX file is kept, where {why}"]
        said.append(f"its own ONNX file is not used ({why})")
    if reference and engine != "torch":
        with _draft_of(folder, without=(*TORCH_FILES, *GRAPH_FILES)) as draft:
            is_right, why = _try_graph(draft, lambda: _export(task, weights, draft), reference)
            if is_right:
                _adopt(draft, folder.path)
                reference.save(folder)
                return [*said, f"exported to ONNX, where {why}"]
        said.append(f"it cannot be exported to ONNX ({why})")
    if engine == "onnx":
        sys.exit(f"{'; '.join(said)}. Use --engine torch.")
    if engine == "auto":
        said[-1] += ", so it runs on PyTorch"
    _adopt(weights.path, folder.path)
    if reference and task in ENCODER_TASKS:
        said.append(reference.check(folder))
    if reference:
        reference.save(folder)
    return said or ["its weights are whole"]


def quantize(folder: Folder) -> None:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # From a copy, since onnx refuses data files that are links.
    with tempfile.TemporaryDirectory(dir=folder.path.parent) as name:
        files = [file for pattern in GRAPH_FILES for file in folder.path.glob(pattern)]
        for file in files:
            shutil.copyfile(file, Path(name, file.name))
            file.unlink()
        graph = onnx.load(Path(name, GRAPH))
        del graph.graph.value_info[:]  # The quantiser works out shapes again, and must agree.
        is_large = sum(file.stat().st_size for file in Path(name).iterdir()) > ONE_FILE_BYTES
        options = {"weight_type": QuantType.QInt8, "use_external_data_format": is_large}
        quantize_dynamic(graph, folder.path / GRAPH, ["MatMul"], per_channel=True, **options)


def _first_line(error: BaseException) -> str:
    if isinstance(error, ConfigError | Disagreement):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".strip().partition("\n")[0][:300]


def prepare(directory: Path, task: str, engine: str, precision: str) -> str:
    """Prepare the model in place, and return what was measured."""
    folder, said = Folder(directory), []
    if not folder.has_graph or any(_is_among(file, TORCH_FILES) for file in directory.iterdir()):
        with _draft_of(folder, without=GRAPH_FILES) as weights:
            said += _choose_engine(task, engine, folder, Folder(weights))
    if precision != "fp32":
        full = sample_outputs(task, folder, "fp32")
        if precision == "int8":
            quantize(folder)
        _, closeness = agreement(task, full, sample_outputs(task, folder, precision))
        said.append(f"in {precision}, beside full precision {closeness}")
    return "; ".join(said)


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    directory, *choices = sys.argv[1:]
    try:
        print(prepare(Path(directory).absolute(), *choices))
    except Exception as error:
        sys.exit(_first_line(error))


if __name__ == "__main__":
    main()
