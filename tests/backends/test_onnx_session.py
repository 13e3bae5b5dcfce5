"""The options that the ONNX backend gives a session, which no answer shows."""

import itertools
import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy
import onnxruntime
import pytest
from google.protobuf import json_format, text_format

from support import CHECKOUT, write_tree
from support.checking import graph
from triton_backend import batches, host
from triton_backend.instance import Instance
from triton_runtime.repository.schema import schema

SIBLINGS = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "backends/onnxruntime")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return __import__


def open_session(backend, root, text, device=None, warn=pytest.fail):
    network = graph("(float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString()
    write_tree(root, {"config.pbtxt": text, "1/model.onnx": network})
    message = text_format.Parse(text, schema().ModelConfig())
    options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
    config = {"optimization": {}} | json.loads(json_format.MessageToJson(message, **options))
    instance = Instance(str(root / "1"), config, device, warn)
    return backend("onnx_session").open_session(instance)


def options_of(opened):
    return (
        opened.runtime.session if opened.runs_in_pairs else opened.runtime
    ).get_session_options()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "350000 100000"}, 3),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "5:cpuset:/x\n4:cpu,cpuacct:/docker/id",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            },
            2,
        ),
        (
            {SIBLINGS.format(n): f"{n % 4},{n % 4 + 4}" for n in range(8)},
            4,
        ),
    ],
)
def test_cores_follow_the_quota_and_the_affinity(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert host.usable_cores(write_tree(tmp_path, files)) == cores


@pytest.mark.parametrize(("count", "threads"), [(1, 6), (2, 3), (9, 1)])
def test_instances_share_the_cores(backend, tmp_path, monkeypatch, count, threads):
    monkeypatch.setattr("triton_backend.instance.usable_cores", lambda: 6)
    session = open_session(backend, tmp_path, f"instance_group {{ count: {count} }}")
    assert options_of(session).intra_op_num_threads == threads


@pytest.mark.parametrize(
    ("level", "name"),
    [(0, "ENABLE_ALL"), (-1, "ENABLE_BASIC"), (1, "ENABLE_EXTENDED"), (2, "DISABLE_ALL")],
)
def test_levels_and_parameters_reach_the_session(backend, tmp_path, level, name):
    given = {"intra_op_thread_count": 3, "execution_mode": 1, "enable_mem_arena": "false"}
    lines = [
        f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in given.items()
    ]
    text = "\n".join([*lines, f"optimization {{ graph {{ level: {level} }} }}"])
    options = options_of(open_session(backend, tmp_path, text))
    assert options.graph_optimization_level.name == f"ORT_{name}"
    assert options.execution_mode.name == "ORT_PARALLEL"
    assert (options.intra_op_num_threads, options.enable_cpu_mem_arena) == (3, False)


def runner_of(compute, checks=False, warn=pytest.fail, pairs=False):
    options = {"checks_joined_runs": checks, "runs_in_pairs": pairs}
    engine = batches.Engine(lambda _, feed: [compute(feed["x"])], **options)
    declared = [{"name": "x", "dims": [-1], "allow_ragged_batch": False}]
    config = {"max_batch_size": 8, "input": declared, "output": declared}
    return batches.Runner(engine, config | {"batch_input": [], "batch_output": []}, warn)


@pytest.mark.parametrize("passed", range(3))
def test_no_run_is_joined_after_a_check_has_failed(passed, monkeypatch):
    monkeypatch.setattr(batches, "LEAST_PAIRED_SECONDS", 0)

    def answers(*rows):
        requests = [batches.Request({"x": numpy.float32([r])}, []) for r in rows]
        return [answer["x"][0].tolist() for answer in runner.answer(requests)]

    warnings = []
    # Rows affect each other only where they are negative.
    runner = runner_of(lambda x: x + x.min(initial=0), True, warnings.append, pairs=True)
    for _ in range(passed):
        assert answers([1], [2]) == [[1], [2]]
    assert answers([-1], [-2], [1, -3], [1, -4]) == [[-2], [-4], [-2, -6], [-3, -8]]
    assert len(warnings) == 1


def test_a_batch_that_would_take_long_becomes_several_runs(monkeypatch):
    sizes, clock = [], itertools.count(step=0.04)
    monkeypatch.setattr(batches, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    runner = runner_of(lambda x: sizes.append(len(x)) or -x)
    requests = [batches.Request({"x": numpy.float32([[n]])}, ["x"]) for n in range(6)]
    runner.answer(requests[:1])
    assert [answer["x"].item() for answer in runner.answer(requests)] == [0, -1, -2, -3, -4, -5]
    assert sizes == [1, 2, 2, 2]


@pytest.mark.parametrize("rows", [[[1], [2], [3], [4]], [[1], [2, 3]]], ids=["halves", "lengths"])
def test_two_runs_are_under_way_at_once(monkeypatch, rows):
    def negate(x):
        both.wait(10)
        return -x

    monkeypatch.setattr(batches, "LEAST_PAIRED_SECONDS", 0)
    both, runner = threading.Barrier(2), runner_of(negate, pairs=True)
    answers = runner.answer([batches.Request({"x": numpy.float32([row])}, []) for row in rows])
    assert [(-answer["x"][0]).tolist() for answer in answers] == rows


@pytest.mark.parametrize(("threads", "pairs"), [(1, False), (2, True)])
def test_a_model_that_was_given_one_thread_keeps_to_it(backend, tmp_path, threads, pairs):
    text = f'parameters {{ key: "intra_op_thread_count" value {{ string_value: "{threads}" }} }}'
    assert open_session(backend, tmp_path, text).runs_in_pairs == pairs


def test_numpy_starts_no_thread_and_loads_the_rest_of_itself_when_asked():
    program = """
import os, sys, onnx_imports, numpy
print(len(os.listdir("/proc/self/task")), "numpy.random" in sys.modules)
print(numpy.ma.masked_less([1, 2], 2).sum(), numpy.random.default_rng(0).integers(1))
"""
    command, home = [sys.executable, "-Bc", program], CHECKOUT / "backends/onnxruntime"
    said = subprocess.check_output(command, cwd=home, env={}, text=True)
    assert said.split() == ["1", "False", "2", "0"]


def test_with_no_cuda_only_a_gpu_that_was_not_asked_for_is_given_up(backend, tmp_path):
    with pytest.raises(Exception, match=r"KIND_GPU.*Install triton-onnxruntime-backend-cuda"):
        open_session(backend, tmp_path, "instance_group { kind: KIND_GPU }", device=0)
    warnings = []
    open_session(backend, tmp_path, "# KIND_GPU", device=0, warn=warnings.append)
    assert "runs on the CPU" in warnings[0]


def test_cuda_that_cannot_start_fails_the_load(backend, tmp_path, monkeypatch):
    """This build has no CUDA, so it drops the provider just as one with no driver does."""
    asked, real = [], onnxruntime.InferenceSession

    def record(file, options, providers, **more):
        asked.extend(providers)
        return real(file, options, providers[1:], **more)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", record)
    text = 'parameters { key: "cudnn_conv_algo_search" value { string_value: "1" } }'
    with pytest.raises(Exception, match="CUDA cannot run it on GPU 3"):
        open_session(backend, tmp_path, text, device=3)
    options = {"cudnn_conv_algo_search": "HEURISTIC", "device_id": "3"}
    assert asked[0] == ("CUDAExecutionProvider", options)
