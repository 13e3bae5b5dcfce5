"""The real NVML binding against a fake library, and a fake nvidia-smi. No GPU is involved."""

import os

import pytest

from support import python_model, run, write_tree
from support.gpus import driver

IDLE = '{"GPU-aa11", "NVIDIA H100", 81559, 81048, 34, 0, 0, 0}'
HOT = '{"GPU-bb22", "NVIDIA H100", 80000, 20000, 91, 99, 2, 0x24}'
SLICED = '{"GPU-bb33", "NVIDIA H100", -4, -4, 40, -3, 32, -3, 0, &slice}'
LOST = '{"GPU-cc44", "", 0, 0, 0, 0, 0, 0, -15}'
DRIVER_NOT_LOADED = 9

IDLE_JSON = {
    "index": 0,
    "name": "NVIDIA H100",
    "memory_total_mib": 81559,
    "memory_free_mib": 81048,
    "temperature_c": 34,
    "utilization_pct": 0,
    "pstate": "P0",
    "clocks_event_reasons_active": "0x0000000000000000",
    "warnings": [],
}

OLD_SMI = """#!/bin/sh
case $1 in
  -L) printf 'GPU 0: H100 (UUID: GPU-aa11)\\nGPU 1: A, B (UUID: GPU-bb33)\\n  MIG 1g Device 0: (UUID: MIG-5111ce)\\n' ;;
  *clocks_event*) echo 'Field "clocks_event_reasons.active" is not a valid field to query.'; exit 2 ;;
  *) echo '0, GPU-aa11, 81559, 81048, 34, 0, P0, 0x0000000000000000, NVIDIA H100'
     echo '1, GPU-bb33, [Insufficient Permissions], [N/A], 90, [N/A], [N/A], [Not Supported], A, B' ;;
esac
"""  # noqa: E501


def smi(host, script):
    program = write_tree(host.root / "bin", {"nvidia-smi": script}) / "nvidia-smi"
    program.chmod(0o755)
    host.variables["PATH"] = f"{program.parent}:{os.defpath}"


def test_the_report_has_each_field_or_null(host):
    driver(host, IDLE, SLICED)
    report = host.preflight()
    lacking = dict.fromkeys(IDLE_JSON) | {"index": 1, "name": "NVIDIA H100", "temperature_c": 40}
    assert (report["gpu_check_source"], report["gpus"]) == (
        "nvml",
        [IDLE_JSON, lacking | {"warnings": []}],
    )
    assert list(report["gpus"][0]) == list(IDLE_JSON)


def test_a_limit_fails_if_it_is_listed_and_warns_if_not(host):
    driver(host, HOT)
    failed = host.preflight(1)
    assert failed["error"].startswith("GPU 0 (NVIDIA H100): temperature is at 91 C, over")
    assert "memory is at 75%" in failed["said"]
    (gpu,) = host.preflight(TRITON_MAX_GPU_TEMP_C=91)["gpus"]
    assert [warning.split()[0] for warning in gpu["warnings"]] == ["memory", "utilization"]
    assert (gpu["pstate"], gpu["clocks_event_reasons_active"]) == ("P2", "0x0000000000000024")
    both = host.preflight(1, TRITON_GPU_FAIL_ON="Memory, utilization")["error"]
    assert [line.split()[4] for line in both.splitlines()] == ["memory", "utilization"]
    host.preflight(TRITON_GPU_FAIL_ON="memory", TRITON_GPU_WARN_PCT=75.5)
    host.preflight(TRITON_GPU_FAIL_ON="none")
    assert host.preflight(TRITON_SKIP_GPU_CHECK=1)["gpu_check_source"] == "skipped"


def test_only_visible_gpus_are_judged(host):
    driver(host, IDLE, HOT, SLICED, LOST)

    def seen(listed):
        report = host.preflight(CUDA_VISIBLE_DEVICES=listed)
        return [(gpu["index"], gpu["memory_free_mib"]) for gpu in report["gpus"]]

    assert seen("2, 0") == [(2, None), (0, 81048)]
    assert seen("GPU-aa") == seen("0,-1,1") == seen("0,9,1") == [(0, 81048)]
    assert seen("MIG-5111ce") == seen("MIG-GPU-bb33/7/0") == [(2, 1000)]
    assert seen("") == seen("-1") == []
    for listed in ("9", "GPU-bb", "MIG-0", "0,0", "first"):
        assert "CUDA_VISIBLE_DEVICES has" in host.preflight(1, CUDA_VISIBLE_DEVICES=listed)["error"]
    assert "GPU 3: GPU is lost" in host.preflight(1)["error"]


def test_a_driver_with_no_device_fails(host):
    driver(host)
    assert "the driver sees no GPU" in host.preflight(1)["error"]


def test_nvidia_smi_answers_when_nvml_cannot(host):
    driver(host, IDLE, init=DRIVER_NOT_LOADED)
    smi(host, "#!/bin/sh\necho 'No devices were found'; exit 6")
    assert "NVML: Driver Not Loaded; nvidia-smi: No devices" in host.preflight(1)["error"]
    smi(host, OLD_SMI)
    report = host.preflight(CUDA_VISIBLE_DEVICES="0")
    assert (report["gpu_check_source"], report["gpus"]) == ("nvidia-smi", [IDLE_JSON])
    assert "CUDA_DEVICE_ORDER" in report["said"]
    assert (
        "GPU 1 (A, B): temperature" in host.preflight(1, CUDA_VISIBLE_DEVICES="MIG-5111")["error"]
    )


def test_with_nothing_to_ask_it_warns(host):
    bare = (
        "bwrap",
        "--ro-bind",
        "/nix",
        "/nix",
        "--bind",
        host.root,
        host.root,
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    )
    report = host.preflight(TRITON_SKIP_GPU_CHECK=0, under=bare)
    assert (report["gpu_check_source"], report["gpus"]) == ("skipped", [])
    assert "warning: GPUs were not checked" in report["said"]


@pytest.mark.parametrize("found_by", ["ldconfig", "NixOS", "a container"])
def test_a_model_can_open_the_hosts_driver_and_nothing_else_from_its_directory(host, found_by):
    directory = driver(host, IDLE)
    del host.variables["LD_LIBRARY_PATH"]
    (directory / "libother.so.1").symlink_to("libnvidia-ml.so.1")
    (directory / "libcuda.so.1").unlink()
    (host.root / "empty.c").write_text("int marker = 41;")
    run(
        "cc",
        "-shared",
        "-nostdlib",
        "-Wl,-soname,libcuda.so.1",
        host.root / "empty.c",
        "-o",
        directory / "libcuda.so.1",
    )
    if found_by == "ldconfig":
        run("/sbin/ldconfig", "-X", "-C", host.root / "cache", "-f", "/dev/null", directory)
        mounts = ("--bind", host.root / "cache", "/etc/ld.so.cache")
        mounts += ("--bind", "/dev/null", "/sbin/ldconfig")  # An image has only the cache.
    elif found_by == "a container":
        mounts = ("--tmpfs", "/usr/local", "--bind", directory, "/usr/local/nvidia/lib64")
    else:
        mounts = ("--tmpfs", "/run", "--bind", directory, "/run/opengl-driver/lib")
    code = """
import ctypes, os
marker = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so"), "marker").value
print(marker, *sorted(os.listdir(os.environ["LD_LIBRARY_PATH"].split(":")[-1])), flush=True)
"""
    host.add(python_model("m", "x", code))
    started = host.start("bwrap", "--dev-bind", "/", "/", *mounts, host.prefix / "bin/triton-serve")
    started.said("Started Metrics Service")
    assert "GPU 0 (NVIDIA H100): 81048 of 81559 MiB free" in started.log
    assert "\n41 libcuda.so libcuda.so.1 libnvidia-ml.so.1\n" in started.log
