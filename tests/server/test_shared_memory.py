"""A large request's shared memory comes back, and never starves another model."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from support import python_model, wait_for, write_tree
from support.fronts import SLEEPER, Gateway
from triton_runtime.host import stubs
from triton_runtime.host.regions import locked_region

pytestmark = pytest.mark.slow

MIB = 2**20


def send(port, model, size, seconds=0):
    values = np.arange(size // 4, dtype="float32")[None]
    values[0, 1] = seconds
    tensor = triton.InferInput("INPUT0", values.shape, "FP32")
    tensor.set_data_from_numpy(values)
    with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
        assert (client.infer(model, [tensor]).as_numpy("OUTPUT0") == values).all()


def taken(region):
    return region.stat().st_blocks * 512


def test_what_300_mib_took_comes_back_with_no_reload(host):
    host.add(python_model("m", "x"))
    started = host.supervise()
    stub = started.stub("m")
    region = stubs.as_stub(stub).region
    for _ in range(2):
        send(host.ports[0], "m", 300 * MIB)
        assert taken(region) > 600 * MIB
        wait_for(lambda: taken(region) <= 16 * MIB, 30)
        assert host.answers("m") == [1, 2]
    assert started.stub("m") == stub


def test_a_region_is_cut_safely_under_any_traffic(host):
    host.add(python_model("m", "x"))
    region = stubs.as_stub(host.serve().stub("m")).region

    def keep_sending(seed):
        chance = random.Random(seed)
        for _ in range(150):
            send(host.ports[0], "m", int(2 ** chance.uniform(3, 23)))
            time.sleep(chance.uniform(0, 0.02))

    cuts = 0
    with ThreadPoolExecutor(3) as pool:
        senders = [pool.submit(keep_sending, seed) for seed in range(3)]
        while not all(sender.done() for sender in senders):
            with locked_region(region) as held:
                if held and held.needed_size < held.size:
                    held.cut_to(MIB)
                    cuts += 1
            time.sleep(0.001)
    assert [sender.result() for sender in senders] == [None] * 3
    assert cuts > 20


def test_a_region_of_another_layout_is_left_alone(tmp_path):
    (file := tmp_path / "region").write_bytes(b"\xff" * MIB)
    with locked_region(file) as region:
        assert region is None


def test_with_64_mib_a_neighbour_keeps_its_share(host):
    write_tree(host.repository, python_model("hog", *SLEEPER) | python_model("neighbour", "x"))
    small = ("bwrap", "--dev-bind", "/", "/", "--size", str(64 * MIB), "--tmpfs", "/dev/shm")
    started = host.start(*small, "--die-with-parent", host.prefix / "bin/triton-runtime", "run")
    started.said("Ctrl-C")
    port, own = host.ports[0], stubs.as_stub(started.stub("neighbour"))
    reserved = Path(f"/proc/{own.process.pid}/root{own.region}")
    wait_for(lambda: taken(reserved) == 16 * MIB)
    for size in range(20, 64, 4):
        with suppress(InferenceServerException):
            send(port, "hog", size * MIB)
        send(port, "neighbour", 6 * MIB)
    wait_for(lambda: Gateway(host, started, port).infer("hog", 1, 0).status == 200)
    with pytest.raises(InferenceServerException, match=r"413.*no room.*larger /dev/shm"):
        send(port, "hog", 60 * MIB)
