"""Preparing a model once, before it is stored: exporting it to ONNX, and lowering its precision.

    hub_export.py DIRECTORY TASK ENGINE PRECISION

ENGINE is onnx or torch, or auto for ONNX if the export agrees with PyTorch. It prints a line about
what it measured. The directory's files may be links to others, so none is ever written to.
"""

import logging
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from hub_folder import GRAPH, Folder, Placement
from hub_modules import WEIGHTS, normalized
from hub_samples import SAMPLES, sample_for
from hub_tasks import ENCODER_TASKS, Ask, answer_all, open_task
from numpy.typing import NDArray

from triton_backend.host import usable_cores

Array = NDArray[Any]

OUTPUTS = {"embedding": "embedding", "reranking": "score", "text-classification": "scores"}
TORCH_FILES = ("*.safetensors", "*.bin", "*.safetensors.index.json", "*.bin.index.json")
LEAST_COSINE, MOST_DIFFERENCE = 0.9999, 0.001
# Protobuf's limit is 2 GiB.
ONE_FILE_BYTES = 2**30


def _pipeline_outputs(task: str, folder: Folder, placement: Placement) -> Array:
    """What its model first gives for a made-up input, since pipelines' results are of all kinds."""
    pipeline: Any = open_task(task, folder, placement)
    outputs = []
    pipeline.own.model.register_forward_hook(lambda _model, _given, made: outputs.append(made[0]))
    (answer,) = answer_all(pipeline, [sample_for(task, pipeline.own)])
    if isinstance(answer, Exception):
        raise answer
    return np.asarray(outputs[0].float().cpu().detach().reshape(1, -1))


def answers(task: str, folder: Folder, precision: str = "fp32") -> Array:
    """A row for each sample, through the very code that will serve."""
    placement = Placement(usable_cores(), precision, 0, lambda *_: None)
    if task not in ENCODER_TASKS:
        return _pipeline_outputs(task, folder, placement)
    texts = [text.encode() for text in SAMPLES]
    pairs = {"query": [texts[2]] * len(texts), "document": texts}
    ask = Ask(pairs if task == "reranking" else {"text": texts}, {}, [OUTPUTS[task]])
    (answer,) = answer_all(open_task(task, folder, placement), [ask])
    if isinstance(answer, Exception):
        raise answer
    return answer[OUTPUTS[task]]


def agreement(task: str, right: Array, found: Array) -> tuple[bool, str]:
    """Whether they are the same to full precision, and how close in words."""
    if task in OUTPUTS and task != "embedding":
        most = float(np.abs(right - found).max())
        return most <= MOST_DIFFERENCE, f"scores differ by at most {most:.2g}"
    least = float((normalized(right) * normalized(found)).sum(-1).min())
    return least >= LEAST_COSINE, f"the least cosine is {least:.6f}"


def _write_graph(task: str, folder: Folder, file: Path) -> None:
    import torch
    from hub_torch import Transformer
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    gives_logits = task != "embedding" and not folder.modules
    # ONNX Runtime runs the plain form of attention faster than what the fused one becomes.
    model = Transformer(folder, gives_logits, dtype=torch.float32, attn_implementation="eager")
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in model.inputs)
    sizes = dict(enumerate([torch.export.Dim.DYNAMIC] * 2))
    program = torch.onnx.export(
        model,
        example,
        input_names=model.inputs,
        output_names=["logits" if gives_logits else "last_hidden_state"],
        dynamic_shapes=((sizes,) * len(example),),
        dynamo=True,
        verbose=False,
    )
    # It has the paths of this host's libraries, which would change its hash from host to host.
    ClearMetadataAndDocStringPass()(program.model)
    size = sum(4 * parameter.numel() for parameter in model.parameters())
    program.save(file, external_data=size > ONE_FILE_BYTES)


def _export(task: str, source: Folder, draft: Path) -> None:
    """Fills `draft` with what needs no PyTorch, and links to the rest."""
    from hub_torch import read_weights, tokenizer_text
    from safetensors.numpy import save_file

    _write_graph(task, source, draft / GRAPH)
    (draft / "tokenizer.json").write_text(tokenizer_text(source), "utf-8")
    for file in sorted(source.path.rglob("*")):
        own = draft / file.relative_to(source.path)
        if file.is_dir():
            own.mkdir()
        elif file.name in WEIGHTS and file.parent != source.path:
            save_file(read_weights(file), own.with_name(WEIGHTS[0]))
        elif not (own.exists() or any(map(file.match, TORCH_FILES))):
            own.symlink_to(file)


def _adopt(draft: Path, directory: Path) -> None:
    """Make `directory` like `draft`, whose links stand for the files that stay."""
    for file in [file for file in directory.rglob("*") if not file.is_dir()]:
        if not (draft / file.relative_to(directory)).is_symlink():
            file.unlink()
    for file in list(draft.rglob("*")):
        if file.is_file() and not file.is_symlink():
            file.rename(directory / file.relative_to(draft))


def export(task: str, folder: Folder, right: Array, is_required: bool) -> str:
    with tempfile.TemporaryDirectory(dir=folder.path.parent) as name:
        try:
            _export(task, folder, draft := Path(name))
            is_same, closeness = agreement(task, right, answers(task, Folder(draft)))
            if not is_same:
                raise ValueError(f"beside PyTorch, {closeness}")
        except Exception as error:
            if isinstance(error, OSError):  # A full disk says nothing about the model.
                raise
            cause = f"it cannot be exported to ONNX ({_first_line(error)})"
            if is_required:
                sys.exit(f"{cause}. Use --engine torch.")
            return f"{cause}, so it runs on PyTorch"
        _adopt(draft, folder.path)
    return f"exported to ONNX, where beside PyTorch {closeness}"


def quantize(folder: Folder) -> None:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # From a copy, since onnx refuses data files that are links.
    with tempfile.TemporaryDirectory(dir=folder.path.parent) as name:
        files = [folder.path / GRAPH, *folder.path.glob("*.onnx[._]data*")]
        for file in files:
            shutil.copyfile(file, Path(name, file.name))
            file.unlink()
        graph = onnx.load(Path(name, GRAPH))
        del graph.graph.value_info[:]  # The quantiser works out shapes again, and must agree.
        is_large = sum(file.stat().st_size for file in Path(name).iterdir()) > ONE_FILE_BYTES
        options = {"weight_type": QuantType.QInt8, "use_external_data_format": is_large}
        quantize_dynamic(graph, folder.path / GRAPH, ["MatMul"], per_channel=True, **options)


def _first_line(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".strip().partition("\n")[0][:300]


def prepare(directory: Path, task: str, engine: str, precision: str) -> str:
    folder, said = Folder(directory), []
    right = answers(task, folder)
    if engine != "torch" and not folder.has_graph:
        said.append(export(task, folder, right, engine == "onnx"))
    if precision == "int8":
        quantize(folder)
    if precision != "fp32":
        _, closeness = agreement(task, right, answers(task, folder, precision))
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
