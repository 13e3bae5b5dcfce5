"""`doctor`, with a fake driver and the files by which a backend's CUDA libraries are told."""

import json

import pytest

from support import write_tree
from support.gpus import driver
from triton_runtime.repository.engines import ONNX_RUNTIME, TORCH


def card(major, minor, name="NVIDIA H100"):
    return f'{{"GPU-aa11", "{name}", 81559, 81048, 34, 0, 0, 0, 0, &slice, {major}, {minor}}}'


@pytest.fixture
def with_cuda(host):
    """Its PyTorch and ONNX backends are for CUDA 13."""
    signs = (TORCH.sign, ONNX_RUNTIME.sign, "nvidia/cu13/lib/libcudart.so.13")
    wheels = write_tree(host.root / "wheels", dict.fromkeys(signs, ""))
    for name in ("pytorch", "onnxruntime"):
        files = {"model.py": "", "python-path.txt": f"{wheels}\n"}
        write_tree(host.root / "flox/backends" / name, files)
    host.variables["FLOX_ENV"] = host.root / "flox"
    return host


def doctor(host, status=0):
    return json.loads(host.run("triton-runtime", "doctor", "--json", status=status).stdout)


def test_it_reports_the_cards_and_what_each_backend_can_do(with_cuda):
    driver(with_cuda, card(9, 0), cuda=13000)
    report = doctor(with_cuda)
    assert {name: one["uses_gpu"] for name, one in report["backends"].items()} == {
        "onnxruntime": True,
        "python": None,
        "pytorch": True,
        "transformers": False,
    }
    said = with_cuda.run("triton-runtime", "doctor").stdout
    for fact in ("CUDA up to 13.0", "compute capability 9.0", "MIG-5111ce", "/dev/shm"):
        assert fact in said
    assert "install triton-transformers-backend-torch-cuda" in said


@pytest.mark.parametrize(
    ("capability", "cuda", "faulty", "fix"),
    [
        ((9, 0), 12090, ["onnxruntime", "pytorch"], "Install driver 580 or later"),
        ((7, 0), 13000, ["onnxruntime", "pytorch"], "no code for GPU 0, of compute capability 7.0"),
        ((10, 0), 13000, ["onnxruntime"], "no code for GPU 0, of compute capability 10.0"),
    ],
)
def test_a_misfit_fails_it_and_is_a_warning_at_a_start(with_cuda, capability, cuda, faulty, fix):
    driver(with_cuda, card(*capability), cuda=cuda)
    faults = doctor(with_cuda, status=1)["faults"]
    assert [fault.split()[1] for fault in faults if fix in fault] == faulty
    assert with_cuda.preflight()["said"].count(fix) == len(faulty)


def test_a_driver_that_cannot_start_is_a_fault_unless_the_gpus_are_hidden(host):
    driver(host, card(9, 0), cuda=13000, cuda_init=803)
    assert doctor(host, status=1)["faults"] == [
        "CUDA cannot start: CUDA_ERROR (803). "
        "The kernel's module is of another version than this library. Reboot."
    ]
    host.variables["CUDA_VISIBLE_DEVICES"] = ""
    assert [one["visible"] for one in doctor(host)["gpus"]] == [False]
