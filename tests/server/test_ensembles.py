"""Ensembles from end to end, through NVIDIA's own HTTP and gRPC clients."""

import json
import queue
from contextlib import contextmanager

import numpy as np
import pytest
import tritonclient.grpc as grpc
import tritonclient.http as http

from support import python_model, run, user_environment, vector_config, write_tree
from support.checking import ensemble, step, tensor
from support.servers import serving
from triton_dev.ports import reserve_ports

# Each of two branches waits for the other to start, so they answer only if they run at once.
MEET = """
import pathlib, time
def meet(mine, other):
    pathlib.Path.home().joinpath(mine).touch()
    for _ in range(600):
        if pathlib.Path.home().joinpath(other).exists():
            return 1
        time.sleep(0.05)
    raise TimeoutError("the other branch never started")
"""
EACH = """
import triton_python_backend_utils as triton
class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for value in request.inputs()[0].as_numpy().ravel():
                output = triton.Tensor("OUTPUT0", value.reshape(1, 1))
                sender.send(triton.InferenceResponse([output]))
            sender.send(flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
TOTAL = """
import triton_python_backend_utils as triton
class TritonPythonModel:
    totals = {}
    def execute(self, requests):
        return [self.add(request) for request in requests]
    def add(self, request):
        starts = request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
        total = triton.get_input_tensor_by_name(request, "INPUT0").as_numpy()
        self.totals[request.correlation_id()] = total = total + (
            0 if starts else self.totals[request.correlation_id()]
        )
        return triton.InferenceResponse([triton.Tensor("OUTPUT0", total)])
"""


def pipeline(name, outputs, *links):
    header = "max_batch_size: 4\n" + tensor("input", "x", -1)
    header += "".join(tensor("output", output, -1) for output in outputs)
    return ensemble(name, header, *(step(m, {"INPUT0": i}, {"OUTPUT0": o}) for m, i, o in links))


MODELS = {
    **python_model("double", "x * 2"),
    **python_model("left", "x * 3 * meet('left', 'right')", MEET),
    **python_model("right", "-x * meet('right', 'left')", MEET),
    "each/config.pbtxt": vector_config("python") + "model_transaction_policy { decoupled: true }",
    "each/1/model.py": EACH,
    "total/config.pbtxt": vector_config("python")
    + "sequence_batching { oldest { max_candidate_sequences: 2 }"
    + " max_sequence_idle_microseconds: 60000000 }",
    "total/1/model.py": TOTAL,
    **pipeline("branches", "ab", ("double", "x", "t"), ("left", "t", "a"), ("right", "t", "b")),
    **pipeline("stream", "y", ("each", "x", "t"), ("double", "t", "y")),
    **pipeline("sequence", "y", ("double", "x", "t"), ("total", "t", "y")),
}


@pytest.fixture(scope="module")
def addresses(triton_env, tmp_path_factory):
    root = tmp_path_factory.mktemp("ensembles")
    (grpc_port,) = reserve_ports(1)
    environment = user_environment(root, TRITON_MODEL_REPOSITORY=write_tree(root / "r", MODELS))
    checked = run(triton_env / "bin/triton-runtime", "check", root / "r", env=environment)
    assert checked.stdout == "Checked 8 models: no errors and no warnings.\n"
    with serving(triton_env, environment, f"--grpc-port={grpc_port}") as client:
        yield {http: f"127.0.0.1:{client.port}", grpc: f"127.0.0.1:{grpc_port}"}


@contextmanager
def connected(protocol, addresses):
    with protocol.InferenceServerClient(addresses[protocol]) as client:
        yield client


def x(protocol, *values):
    return [
        protocol.InferInput("x", [1, len(values)], "FP32").set_data_from_numpy(np.float32([values]))
    ]


@pytest.mark.parametrize("protocol", [http, grpc])
def test_parallel_branches_and_a_subset_of_outputs(addresses, protocol):
    with connected(protocol, addresses) as client:
        both = client.infer("branches", x(protocol, 1, 2))
        only_b = client.infer(
            "branches", x(protocol, 1), outputs=[protocol.InferRequestedOutput("b")]
        )
    assert (both.as_numpy("a").tolist(), both.as_numpy("b").tolist()) == ([[6, 12]], [[-2, -4]])
    assert (only_b.as_numpy("a"), only_b.as_numpy("b").tolist()) == (None, [[-2]])


@pytest.mark.parametrize("protocol", [http, grpc])
def test_interleaved_sequences_keep_their_own_state(addresses, protocol):
    requests = [
        (1, 1, "sequence_start"),
        (2, 10, "sequence_start"),
        (1, 2, "sequence_end"),
        (2, 20, "sequence_end"),
    ]
    with connected(protocol, addresses) as client:
        results = [
            client.infer("sequence", x(protocol, value), sequence_id=number, **{flag: True})
            for number, value, flag in requests
        ]
    assert [result.as_numpy("y").item() for result in results] == [2, 20, 6, 60]


def test_streaming_over_grpc(addresses):
    replies = queue.Queue()
    with connected(grpc, addresses) as client:
        client.start_stream(lambda result, error: replies.put(error or result.as_numpy("y").item()))
        client.async_stream_infer("stream", x(grpc, 1, 2, 3))
        assert [replies.get(timeout=60) for _ in range(3)] == [2, 4, 6]


def test_streaming_over_http(addresses):
    """NVIDIA's HTTP client cannot stream, so this uses the generate route."""
    url = f"http://{addresses[http]}/v2/models/stream/generate_stream"
    events = run(
        "curl", "--silent", "--noproxy", "*", url, "--data", '{"x": [1.0, 2.0, 3.0]}'
    ).stdout
    assert [json.loads(line[5:])["y"] for line in events.splitlines() if line] == [2, 4, 6]
