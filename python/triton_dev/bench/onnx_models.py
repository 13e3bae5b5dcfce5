"""Writes the ONNX models that are measured. It runs in a venv that has onnx."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


def mean_pooled(minilm: Path) -> onnx.ModelProto:
    """MiniLM with the mean of its unmasked tokens as the only output."""
    model = onnx.load(minilm)
    graph, node = model.graph, helper.make_node
    graph.node.extend(
        [
            node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
            node("Einsum", ["last_hidden_state", "mask"], ["sum"], equation="btd,bt->bd"),
            node("ReduceL1", ["mask"], ["tokens"], axes=[1]),
            node("Div", ["sum", "tokens"], ["embedding"]),
        ]
    )
    model.opset_import[0].version = max(model.opset_import[0].version, 12)
    shape: list[str | int] = [graph.input[0].type.tensor_type.shape.dim[0].dim_param, 384]
    graph.output.pop()
    graph.output.append(helper.make_tensor_value_info("embedding", TensorProto.FLOAT, shape))
    return model


def _safetensors(path: Path) -> dict[str, NDArray[np.float32]]:
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: np.frombuffer(content[start + first : start + end], np.float32).reshape(
            found["shape"]
        )
        for name, found in json.loads(content[8:start]).items()
        if found.get("dtype") == "F32"
        for first, end in [found["data_offsets"]]
    }


def _model(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def resnet18(file: Path) -> onnx.ModelProto:
    """From timm's weights, with the nodes that PyTorch's exporter would write."""
    weights, nodes = _safetensors(file), list[onnx.NodeProto]()

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2")
        x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = add("Relu", add("Add", x, y))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return _model(graph)


def one_layer(_source: Path) -> onnx.ModelProto:
    """So small that all of its cost is that of serving it."""
    weights = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 16]) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return _model(
        helper.make_graph(nodes, "small", [x], [y], [numpy_helper.from_array(weights, "w")])
    )


if __name__ == "__main__":
    make = {"minilm": mean_pooled, "resnet": resnet18, "small": one_layer}[sys.argv[1]]
    onnx.save(make(Path(sys.argv[2])), sys.argv[3])
