"""The PyTorch backend on KIND_GPU, against the framework's own answers on the CPU."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from support import echo, wait_for
from support.beside import ON_GPU, RESIDENT, coded, config, opened
from support.hosts import Host
from triton_runtime.base.errors import Error


def rows_from(client, model, rows):
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": list(rows.shape)}
    answer = client.infer(model, {"inputs": [tensor | {"data": rows.ravel().tolist()}]})["OUTPUT0"]
    return np.reshape(answer["data"], answer["shape"])


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = torch.nn.Linear(16, 256), torch.nn.GELU(), torch.nn.Linear(256, 16)
    return torch.nn.Sequential(*layers).eval()


@pytest.fixture(scope="module")
def served(tmp_path_factory, network):
    example, script, exported = (torch.ones(2, 16),), io.BytesIO(), io.BytesIO()
    torch.jit.save(torch.jit.trace(network, example), script)
    batch = ({0: torch.export.Dim("batch", min=1, max=8)},)
    torch.export.save(torch.export.export(network, example, dynamic_shapes=batch), exported)
    # Three rows need more than the card has. The CPU's fault is injected.
    size = "torch.cuda.mem_get_info()[1] * 2 // 5"
    greed = f"torch.empty(len(x), {size}, dtype=torch.int8, device='cuda')"
    greed = greed if ON_GPU else "assert len(x) < 3, 'out of memory'"
    probe = """
import numpy, triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        places = [numpy.float32([[not request.inputs()[0].is_cpu()]]) for request in requests]
        return [triton.InferenceResponse([triton.Tensor("OUTPUT0", one)]) for one in places]
"""
    models = [
        {
            "script/config.pbtxt": config("dynamic_batching { }"),
            "script/1/model.pt": script.getvalue(),
        },
        {"exported/config.pbtxt": config(), "exported/1/model.pt2": exported.getvalue()},
        {"resident/config.pbtxt": config(RESIDENT), "resident/1/model.pt": script.getvalue()},
        {"probe/config.pbtxt": config(RESIDENT, "python"), "probe/1/model.py": probe},
        coded("place", "return x * 0 + x.is_cuda"),
        coded("greedy", f"{greed}; return x * 2"),
        coded(
            "lookup",
            "return self.table[x.long()]",
            "self.register_buffer('table', torch.arange(4.0))",
        ),
        chain("chain", "resident", "resident", "script"),
        chain("chain_place", "resident", "probe"),
    ]
    with opened(Host, tmp_path_factory.mktemp("torch")) as host:
        host.add(*models)
        host.started = host.supervise()
        yield host


def chain(name, *models):
    ends = ["INPUT0", *(f"after_{number}" for number in range(1, len(models))), "OUTPUT0"]
    steps = "".join(
        f'step {{ model_name: "{model}" model_version: -1'
        f' input_map {{ key: "INPUT0" value: "{ends[number]}" }}'
        f' output_map {{ key: "OUTPUT0" value: "{ends[number + 1]}" }} }}\n'
        for number, model in enumerate(models)
    )
    tensors = config().partition("\n")[2]
    text = f'platform: "ensemble" max_batch_size: 8\n{tensors}ensemble_scheduling {{ {steps} }}'
    return {f"{name}/config.pbtxt": text, f"{name}/1": None}


@pytest.mark.parametrize(
    ("model", "passes"), [("script", 1), ("exported", 1), ("resident", 1), ("chain", 3)]
)
def test_many_requests_at_once_get_the_frameworks_answers(served, network, model, passes):
    inputs = [torch.randn(1 + number % 4, 16) for number in range(32)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda rows: rows_from(served.client, model, rows.numpy()), inputs)
    for rows, answer in zip(inputs, answers, strict=True):
        right = torch.nn.Sequential(*[network] * passes)(rows)
        assert answer == pytest.approx(right.detach().numpy(), abs=1e-4)


def test_a_model_runs_where_its_config_says(served):
    assert echo(served.client, "place") == [ON_GPU, ON_GPU]


def test_a_tensor_stays_on_the_gpu_between_steps(served):
    assert echo(served.client, "chain_place", [0.0] * 16) == [ON_GPU]


def test_a_batch_that_does_not_fit_is_split(served):
    rows = np.arange(16, dtype=np.float32).reshape(8, 2)
    assert rows_from(served.client, "greedy", rows).tolist() == (rows * 2).tolist()


def test_a_request_that_crashes_a_kernel_does_not_end_the_model(served):
    assert echo(served.client, "lookup") == [1, 2]
    with pytest.raises(Error, match="device-side assert" if ON_GPU else "out of bounds"):
        echo(served.client, "lookup", [400.0])
    wait_for(lambda: served.answers("lookup") == [1, 2], 60)
