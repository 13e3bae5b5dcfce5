"""What we say of the cards, and what the director does to their memory."""

import json

import psutil
import pytest
import torch

from support import echo, run
from support.beside import ON_GPU, coded, opened
from support.directors import Director
from support.hosts import Host

MIB = 2**20


@pytest.fixture
def host(tmp_path):
    with opened(Host, tmp_path) as host:
        yield host


def test_doctor_agrees_with_pytorch(host):
    report = json.loads(host.run("triton-runtime", "doctor", "--json").stdout)
    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    assert [
        (one["name"], one["capability"], one["uuid"]) for one in report["gpus"] if one["visible"]
    ] == [(one.name, [one.major, one.minor], f"GPU-{one.uuid}") for one in cards]
    assert report["backends"]["pytorch"]["uses_gpu"] == ON_GPU
    assert report["backends"]["transformers"]["uses_gpu"] == ON_GPU


def test_nvml_agrees_with_nvidia_smi(host):
    # With no PATH, the answer cannot have come from nvidia-smi.
    report = host.preflight(TRITON_CHECK_ONLY=1, PATH="/nowhere")
    assert report["gpu_check_source"] == ("nvml" if ON_GPU else "skipped")
    for gpu in report["gpus"]:
        query = ("--query-gpu=name,memory.total", "--format=csv,noheader,nounits")
        said = run("nvidia-smi", f"--id={gpu['index']}", *query).stdout.strip()
        assert said == f"{gpu['name']}, {gpu['memory_total_mib']}"


def test_the_director_fills_memory_and_drains_it(tmp_path):
    mib = 2048 if ON_GPU else 256
    setup = f"self.register_buffer('weights', torch.ones({mib * MIB // 4}))"
    models = [coded(name, "return x * self.weights[0]", setup) for name in "ab"]

    with opened(Director, tmp_path) as director:
        director.describe({"one": [0] * ON_GPU}, {"both": {"one": ["a", "b"]}}, *models).up()

        def used_mib():
            if not ON_GPU:
                return sum(psutil.Process(s.pid).memory_info().rss for s in director.stubs()) / MIB
            free, total = torch.cuda.mem_get_info()
            return (total - free) / MIB

        idle = used_mib()
        director.command("load", "both")
        assert [echo(director.client, name) for name in "ab"] == [[1, 2]] * 2
        assert used_mib() > idle + 2 * mib
        for gpu in director.client.call("/director/status")["gpus"][:ON_GPU]:
            assert gpu["memory_free_mib"] == pytest.approx(
                torch.cuda.mem_get_info()[0] / MIB, abs=64
            )
        director.command("unload", "both")
        assert used_mib() < idle + 64
