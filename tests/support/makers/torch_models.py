"""A PyTorch model for each convention of NVIDIA's backend, and some that must be refused."""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision

from support.makers import describe, parameters

ROOT, PLATFORM = Path(sys.argv[1]), 'platform: "pytorch_libtorch"\n'
torch.manual_seed(0)
A, B = torch.randn(3, 4), torch.randn(3, 4)

MODULE = """
import torch
from torch.nn import Linear
from scaling import SCALE

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.drop = Linear(4, 2), torch.nn.Dropout(0.9)

    def forward(self, x):
        return self.drop(self.layer(x)) * SCALE
"""


class Pair(torch.nn.Module):
    def forward(self, left, right):
        return left - right, left * 2


class Listed(torch.nn.Module):
    def forward(self, left, right):
        return [left - right, left * 2]


class Keyed(torch.nn.Module):
    def forward(self, inputs: dict[str, torch.Tensor]):
        return {"gap": inputs["a"] - inputs["b"], "twice": inputs["a"] * 2}


class Defaulted(torch.nn.Module):
    def forward(self, x, scale: torch.Tensor | None = None, shift: torch.Tensor | None = None):
        scaled = x if scale is None else x * scale
        return scaled if shift is None else scaled + shift


class Words(torch.nn.Module):
    def forward(self, words: list[str]):
        return [word + "é" for word in words], torch.tensor([len(word) for word in words])


class Nested(torch.nn.Module):
    def forward(self, x, more, *, scale):
        return {"sum": x + more["y"], "both": (x * scale, x)}


class Suppress(torch.nn.Module):
    def forward(self, boxes, scores):
        return torchvision.ops.nms(boxes, scores, 0.5)


class Total(torch.nn.Module):
    def forward(self, x, start, state):
        total = x + state * (1 - start.reshape(-1, 1))
        return total, total


class Negate(torch.nn.Module):
    def forward(self, x):
        return -x


def arrays(tensors):
    def plain(value):
        if isinstance(value, list):
            return np.array(value, object)
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()

    return {name: plain(value) for name, value in tensors.items()}


def version(name, inputs, outputs, more="", header=PLATFORM, **options):
    return describe(ROOT / name, header + more, arrays(inputs), arrays(outputs), **options)


def script(name, module, *description, **options):
    torch.jit.script(module).save(version(name, *description, **options) / "model.pt")


GAP, TWICE = Pair()(A, B)
INDEXED = {"IN__1": B, "IN__0": A}, {"OUT__1": TWICE, "OUT__0": GAP}
script("indexed", Pair(), *INDEXED)
script("by_argument", Pair(), {"right": B, "left": A}, {"gap": GAP, "twice": TWICE})
script("in_order", Pair(), {"z": A, "a": B}, {"gap": GAP, "twice": TWICE}, batches=False)
script("one_of_two", Pair(), INDEXED[0], {"OUT__1": TWICE})
script("listed", Listed(), *INDEXED)
script("keyed", Keyed(), {"b": B, "a": A}, {"twice": TWICE, "gap": GAP})
script("defaulted", Defaulted(), {"x": A, "shift": B}, {"y": A + B})
WORDS = ["a", "東京", ""]
script("words", Words(), {"words": WORDS}, {"OUT__0": Words()(WORDS)[0]}, batches=False)
script(
    "bfloat16",
    Negate(),
    {"x": A.bfloat16()},
    {"y": -A.bfloat16()},
    types={"x": "BF16", "y": "BF16"},
)
for kind in (torch.float16, torch.float64, torch.int8, torch.int64):
    script(f"of_{kind}"[3:], Negate(), {"x": (A * 9).to(kind)}, {"y": -(A * 9).to(kind)})
BOXES = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]])
SCORES = torch.tensor([0.5, 0.9, 0.1])
script(
    "vision",
    Suppress(),
    {"boxes": BOXES, "scores": SCORES},
    {"kept": Suppress()(BOXES, SCORES)},
    batches=False,
)
EVERY_OPTION = parameters(
    DISABLE_OPTIMIZED_EXECUTION="true",
    INFERENCE_MODE="false",
    DISABLE_CUDNN="true",
    ENABLE_CACHE_CLEANING="true",
    ENABLE_WEIGHT_SHARING="true",
    ENABLE_JIT_EXECUTOR="false",
    ENABLE_JIT_PROFILING="false",
    ENABLE_TENSOR_FUSER="false",
    INTRA_OP_THREAD_COUNT=1,
    INTER_OP_THREAD_COUNT=1,
)
script("tuned", Pair(), *INDEXED, EVERY_OPTION + 'runtime: "libtriton_pytorch.so"')
STATE = """max_batch_size: 3 sequence_batching {
  control_input { name: "START__1"
    control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } }
  state { input_name: "OLD__2" output_name: "NEW__1" data_type: TYPE_FP32 dims: 4
    initial_state { name: "zero" data_type: TYPE_FP32 dims: 4 zero_data: true } } }
"""
script("total", Total(), {"X__0": A[:1]}, {"Y__0": A[:1]})
config = ROOT / "total/config.pbtxt"
config.write_text(config.read_text().replace("max_batch_size: 64 dynamic_batching { }", STATE))

network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)).eval()
traced = version(
    "traced", {"input__0": A}, {"output__0": network(A)}, 'default_model_filename: "a b/net (1).pt"'
)
(traced / "a b").mkdir()
torch.jit.trace(network, A).save(traced / "a b/net (1).pt")

rows = ({0: torch.export.Dim("rows")},)
exported = torch.export.export(network, (A,), dynamic_shapes=rows)
torch.export.save(
    exported, version("exported", {"INPUT__0": B[:2]}, {"OUTPUT__0": network(B[:2])}) / "model.pt2"
)
nested = version(
    "nested",
    {"KWARGS[scale]": B, "ARGS[0]": A, "ARGS[1][y]": TWICE},
    {"RESULT[both][0]": A * B, "RESULT[sum]": A + TWICE},
    header='backend: "pytorch" platform: "torch_aoti" default_model_filename: "model.pt2"',
    batches=False,
)
torch.export.save(
    torch.export.export(Nested(), (A, {"y": B}), {"scale": TWICE}), nested / "model.pt2"
)

layer = torch.nn.Linear(4, 2)
for name, more in {
    "module": "",
    "module_compiled": parameters(
        NUM_THREADS=1, TORCH_COMPILE_OPTIONAL_PARAMETERS='{"backend": "eager"}'
    ),
    "refused_compiler": parameters(TORCH_COMPILE_OPTIONAL_PARAMETERS='{"backend": "none such"}'),
}.items():
    home = version(
        name, {"x": A}, {"y": layer(A) * 3}, more, 'backend: "pytorch" runtime: "model.py"\n'
    )
    (home / "model.py").write_text(MODULE)
    (home / "scaling.py").write_text("SCALE = 3")
    torch.save(
        {f"layer.{key}": value for key, value in layer.state_dict().items()}, home / "model.pt"
    )

script("refused_count", Pair(), {"IN__0": A}, {"OUT__0": GAP})
script("refused_type", Pair(), INDEXED[0], {"OUT__0": GAP.double()})
script("refused_key", Keyed(), {"b": B, "a": A}, {"thrice": TWICE})
script(
    "refused_sharing",
    Pair(),
    *INDEXED,
    parameters(ENABLE_WEIGHT_SHARING="true") + "instance_group { count: 2 }",
)
script("refused_switch", Pair(), *INDEXED, parameters(INFERENCE_MODE="maybe"))
torch.save(layer.state_dict(), version("refused_weights", {"x": A}, {"y": A}) / "model.pt")
