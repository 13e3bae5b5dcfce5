"""`triton-runtime check` on many models, and on a large one."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from triton_dev import CHECKOUT, environments
from triton_dev.bench.measure import Cost, Result, cost_of
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command

LARGE_MODEL = """
import sys, numpy, onnx
text = "(float[n,1000] x) => (float[n,m] y) { y = MatMul(x, w) }"
model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
weights = numpy.ones((1000, 500_000), "float32")
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
onnx.save(model, sys.argv[1])
"""
LARGE_CONFIG = """backend: "onnxruntime" max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: 1000 }
output { name: "y" data_type: TYPE_FP32 dims: 500000 }
"""


def _check(prefix: Path, repository: Path) -> Cost:
    """It must find every model sound."""
    cost = cost_of(Command([prefix / "bin/triton-runtime", "check", repository]))
    summary = f"Checked {len(list(repository.iterdir()))} model"
    if not (cost.said.startswith(summary) and "no errors and no warnings" in cost.said):
        raise Error(f"the check of {repository} went wrong:\n{cost.said}")
    return cost


def _copies_of_examples(repository: Path, count: int) -> Path:
    """An ensemble, its Python and ONNX steps, and a second ONNX model, over and over."""
    for number in range(count // 4):
        for example, suffix in (
            ("identity_ensemble", ""),
            ("identity_fp32", ""),
            ("onnx_identity", ""),
            ("onnx_identity", "b"),
        ):
            model = repository / f"n{number}{suffix}_{example}"
            shutil.copytree(CHECKOUT / "models" / example, model)
            text = (model / "config.pbtxt").read_text()
            for name in ("identity_ensemble", "identity_fp32", "onnx_identity"):
                text = text.replace(f'"{name}"', f'"n{number}{suffix}_{name}"')
            (model / "config.pbtxt").write_text(text)
    return repository


def _scaling(prefix: Path, scratch: Path) -> Result:
    few, many = (_copies_of_examples(scratch / str(count), count) for count in (100, 1000))
    name = "check: time for 1,000 models / time for 100"
    return Result.repeating(
        name, 10, lambda: _check(prefix, many).seconds / _check(prefix, few).seconds
    )


def _memory(prefix: Path, scratch: Path) -> Result:
    version = scratch / "large/model/1"
    version.mkdir(parents=True)
    (version.parent / "config.pbtxt").write_text(LARGE_CONFIG)
    python = environments.with_project("bench", []) / "bin/python"
    Command([python, "-c", LARGE_MODEL, version / "model.onnx"]).output()
    name = "check: peak MiB for a 2 GB ONNX model"
    return Result.repeating(name, 300, lambda: _check(prefix, scratch / "large").peak_mib)


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    yield _scaling(prefix, scratch)
    yield _memory(prefix, scratch)
