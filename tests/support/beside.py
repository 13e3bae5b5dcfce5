"""For the checks beside a borrowed PyTorch. With no GPU visible, they run on the CPU."""

import os
import sys
from pathlib import Path

import torch

PREFIX = Path(sys.prefix)
ON_GPU = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
KIND = "KIND_GPU" if ON_GPU else "KIND_CPU"
HOSTS_OWN = {
    n: os.environ[n] for n in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES") if n in os.environ
}
RESIDENT = 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }'


def opened(kind, root):
    assert torch.cuda.is_available() == ON_GPU, "this PyTorch sees no GPU, so no check can pass."
    host = kind(PREFIX, root)
    host.variables |= {"TRITON_SKIP_GPU_CHECK": 0, "PATH": os.environ["PATH"], **HOSTS_OWN}
    return host


def config(more="", backend="pytorch", kind=KIND):
    return (
        f'backend: "{backend}" max_batch_size: 8 instance_group {{ kind: {kind} count: 1 }}\n'
        'input { name: "INPUT0" data_type: TYPE_FP32 dims: -1 }\n'
        f'output {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }}\n{more}\n'
    )


def coded(name, forward, setup="pass", more=""):
    code = f"""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {setup}

    def forward(self, x):
        {forward}
"""
    return {
        f"{name}/config.pbtxt": config(f'runtime: "model.py" {more}'),
        f"{name}/1/model.py": code,
    }
