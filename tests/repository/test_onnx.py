"""ONNX graphs against their configs. NVIDIA's backend is not here, so its rules were read."""

import os
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

from support import write_tree
from support.checking import ensemble, graph, judge, step, tensor
from triton_runtime.repository.onnx import file as onnx_file
from triton_runtime.repository.onnx.summary import summarize

X, Y = tensor("input", "x"), tensor("output", "y")
BATCHED = "max_batch_size: 8\n"
NEGATE = "(float[n,4] x) => (float[n,4] y) { y = Neg(x) }"
VAGUE = "(float[n,4] x) => (float[a,b] y) { y = Neg(x) }"
FOLDED = "(float[n,4] x) => (float[a,b] y) { s = Shape(x)\n y = Reshape(x, s) }"
SCALAR = "(float x) => (float y) { y = Neg(x) }"
DEFAULTED = "(float[4] x, float[4] w) => (float[4] y) <float[4] w = {1,2,3,4}> { y = Mul(x, w) }"


def model(text, config):
    data = graph(text).SerializeToString()
    return {"m/config.pbtxt": f'backend: "onnxruntime"\n{config}', "m/1/model.onnx": data}


@pytest.mark.parametrize(
    ("text", "config", "passes", "words"),
    [
        (NEGATE, BATCHED + tensor("input", "x", "-1, 4") + Y, False, "Use dims: [4]."),
        (NEGATE, X + Y, False, "Use dims: [-1, 4]."),
        (NEGATE, BATCHED + tensor("input", "x", "-1") + Y, False, "Use dims: [4]."),
        (
            NEGATE.replace("n,4", "1,4"),
            BATCHED + X + Y,
            False,
            "max_batch_size: 0 and dims: [1, 4]",
        ),
        (NEGATE.replace("n,4", "n"), BATCHED + X + Y, False, "dims: [1] reshape { shape: [] }"),
        (NEGATE, BATCHED + tensor("input", "x", "2, 2", more="reshape { shape: 4 }") + Y, True, ""),
        (NEGATE, BATCHED + tensor("input", "xx") + Y, False, "Did you mean x?"),
        (VAGUE, BATCHED + X + Y, True, "no warnings"),
        (VAGUE, BATCHED + X + tensor("output", "y", "-1"), False, "Use dims: [4]."),
        (FOLDED, BATCHED + X + Y, True, "1 warning"),
        (SCALAR, tensor("input", "x", "1") + tensor("output", "y", "1"), True, "no warnings"),
        (SCALAR, X + tensor("output", "y", "1"), False, "Use dims: [1]."),
        (DEFAULTED, X + Y, True, "no warnings"),
        (DEFAULTED, X + Y + tensor("input", "w", more="optional: true"), True, "no warnings"),
        (DEFAULTED, X + Y + tensor("input", "w"), False, "Add optional: true"),
        (NEGATE.replace("n,4", "1,4"), BATCHED, False, "batch size is fixed"),
        (NEGATE, BATCHED + X, True, "no warnings"),
    ],
)
def test_a_graph_against_its_config(tmp_path, text, config, passes, words):
    verdict, message = judge(write_tree(tmp_path, model(text, config)))
    assert (verdict, words in message) == (passes, True), message


@pytest.mark.parametrize("text", [NEGATE, VAGUE, SCALAR, DEFAULTED])
def test_we_see_the_shapes_that_onnxruntime_sees(tmp_path, text):
    path = write_tree(tmp_path, model(text, "")) / "m/1/model.onnx"
    ours, session = onnx_file.signature(onnx_file.load(path)), onnxruntime.InferenceSession(path)
    for found, nodes in (
        (ours.required, session.get_inputs()),
        (ours.outputs, session.get_outputs()),
    ):
        theirs = {
            n.name: [size if isinstance(size, int) else -1 for size in n.shape] for n in nodes
        }
        assert {name: list(value.shape) for name, value in found.items()} == theirs


@pytest.mark.parametrize(
    ("batch", "dims", "words"), [(4, 4, "no errors"), (8, 4, "is 4"), (4, 5, "[-1, 5]")]
)
def test_an_ensemble_sees_the_config_that_the_backend_would_complete(tmp_path, batch, dims, words):
    header = f"max_batch_size: {batch}\n" + tensor("input", "x", dims) + Y
    files = model(NEGATE, "") | ensemble("e", header, step("m", {"x": "x"}, {"y": "y"}))
    assert words in judge(write_tree(tmp_path, files))[1]


def with_weights(count):
    network = graph("(float[1] x) => (float[n] y) { y = Mul(x, w) }")
    network.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(count, "float32"), "w"))
    return network


def test_weights_are_never_loaded_and_a_cut_file_is_noticed(tmp_path):
    path = write_tree(tmp_path, model(NEGATE, "")) / "m/1/model.onnx"
    onnx.save(with_weights(2**23), path)
    tracemalloc.start()
    outputs = onnx_file.signature(onnx_file.load(path)).outputs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outputs["y"].shape == (2**23,)
    assert peak < 2**22
    os.truncate(path, 2**20)
    assert "cut short" in judge(tmp_path)[1]


def test_a_file_over_2_gb_is_refused(tmp_path):
    path = write_tree(tmp_path, model(NEGATE, "")) / "m/1/model.onnx"
    with path.open("ab") as file:
        file.write(b"\xfa\x07\x80\x80\x80\x80\x08")  # An unknown field of 2 GiB, left as a hole.
        file.truncate(file.tell() + 2**31)
    passes, message = judge(tmp_path)
    path.unlink()
    assert (passes, "over 2 GB" in message, "1 error" in message) == (False, True, True)


@pytest.mark.parametrize(
    "junk", [b"\0" * 99, b"PK\3\4" + b"x" * 99, b"\x08\x08", b"<!DOCTYPE html>"]
)
def test_other_files_are_not_taken_for_a_graph(tmp_path, junk):
    passes, message = judge(write_tree(tmp_path, model(NEGATE, "") | {"m/1/model.onnx": junk}))
    assert (passes, "model.onnx: error" in message) == (False, True)


def test_short_external_data_is_noticed(tmp_path):
    path = write_tree(tmp_path, model(NEGATE, "")) / "m/1/model.onnx"
    onnx.save(with_weights(1000), path, save_as_external_data=True, location="w.bin")
    assert judge(tmp_path)[0]
    os.truncate(path.with_name("w.bin"), 10)
    assert "w.bin: error: it has 10 bytes of the 4000" in judge(tmp_path)[1]


def test_a_remembered_summary_is_used_until_the_file_changes(tmp_path, monkeypatch):
    path, memory = tmp_path / "model.onnx", tmp_path / "memory"
    path.write_bytes(
        graph("(float[n, 2] x) => (float[n, m] y) { y = NonZero(x) }").SerializeToString()
    )
    first = summarize(path, memory)
    with monkeypatch.context() as patch:
        patch.delattr(onnx_file, "load")
        assert summarize(path, memory) == first
    assert first.external_sizes == {}
    next(memory.iterdir()).write_text("[1,")
    assert summarize(path, memory) == first
    path.write_bytes(
        graph("(float[n, 3] x) => (float[n, m] y) { y = NonZero(x) }").SerializeToString()
    )
    assert summarize(path, memory) == summarize(path, None) != first
