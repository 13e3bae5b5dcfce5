"""What only a real GPU can show. `scripts/test --gpu` runs it."""

import json
import shutil

import pytest

from support import CHECKOUT, echo, run, user_environment, write_tree
from support.nix import build, last_path
from support.servers import serving
from triton_runtime.host import driver


@pytest.fixture(scope="module", autouse=True)
def gpus():
    if not driver.find_libraries(None):
        pytest.fail("this host has no NVIDIA driver, so no check here can pass.", pytrace=False)
    return run("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").stdout.splitlines()


def with_packages(root, *names):
    paths = " ".join(("triton-env", *names))
    expression = f"with import {CHECKOUT} {{ }}; {{ merged = mkEnv {{ paths = [ {paths} ]; }}; }}"
    file = write_tree(root, {"merged.nix": expression}) / "merged.nix"
    return last_path(build("--file", file, "merged", link=root / "result"))


def free_mib():
    listed = run("nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits").stdout
    return sum(map(int, listed.split()))


def test_nvml_agrees_with_nvidia_smi(triton_env, gpus, tmp_path):
    environment = user_environment(tmp_path, TRITON_PREFLIGHT_JSON=1, TRITON_CHECK_ONLY=1)
    # With no PATH, the answer cannot have come from nvidia-smi.
    said = run(triton_env / "bin/triton-preflight", env=environment | {"PATH": "/nowhere"}).stdout
    assert all(json.dumps(name) in said for name in gpus)


def test_an_onnx_model_runs_on_cuda_or_not_at_all(tmp_path):
    prefix = with_packages(tmp_path, "triton-onnxruntime-backend-cuda")
    model = shutil.copytree(prefix / "share/models/minilm_onnx", tmp_path / "models/minilm_onnx")
    config = (model / "config.pbtxt").read_text()
    environment = user_environment(tmp_path, TRITON_MODEL_REPOSITORY=tmp_path / "models")
    tokens = {"input_ids": [101, 7592, 102], "attention_mask": [1] * 3, "token_type_ids": [0] * 3}
    inputs = [
        {"name": n, "datatype": "INT64", "shape": [1, 3], "data": d} for n, d in tokens.items()
    ]
    answers, free = {}, {}
    for kind in ("KIND_CPU", "KIND_GPU"):
        (model / "config.pbtxt").chmod(0o644)
        (model / "config.pbtxt").write_text(config.replace("KIND_CPU", kind))
        with serving(prefix, environment) as client:
            answers[kind] = client.infer("minilm_onnx", {"inputs": inputs})["last_hidden_state"]
            free[kind] = free_mib()
    assert answers["KIND_GPU"]["data"] == pytest.approx(answers["KIND_CPU"]["data"], abs=0.02)
    assert free["KIND_CPU"] - free["KIND_GPU"] > 80  # The weights.


def test_a_plan_is_built_and_served(tmp_path):
    prefix = with_packages(tmp_path, "triton-tensorrt-backend")
    name = "tensorrt_identity"
    model = shutil.copytree(CHECKOUT / "models/gpu" / name, tmp_path / "models" / name)
    environment = user_environment(
        tmp_path, PATH=f"{prefix}/bin:/usr/bin:/bin", TRITON_MODEL_REPOSITORY=model.parent
    )
    run(model / "build-plan", env=environment)
    with serving(prefix, environment) as client:
        assert echo(client, name) == [1, 2]


def test_vllm_generates(tmp_path):
    prefix = with_packages(tmp_path, "triton-vllm-backend", "triton-model-smollm2")
    environment = user_environment(tmp_path, TRITON_MODEL="smollm2")
    request = {"text_input": "The capital of France is", "parameters": {"temperature": 0}}
    with serving(prefix, environment) as client:
        assert "Paris" in client.call("/v2/models/smollm2/generate", request)["text_output"]
