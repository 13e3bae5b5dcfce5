"""The built commands, the real Hub and the real Triton."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from support import echo, host_environment, run, wait_for, write_tree
from support.commands import contents
from support.samples import ensemble, model, onnx_files, under
from support.servers import serving
from triton_runtime.client.http import model_route

pytestmark = pytest.mark.slow

MINILM = "hf://Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def built(triton_env, user):
    """Runs `triton-runtime` from the Nix package, with no packaged models."""
    write_tree(user.root / "env", {"backends": triton_env / "backends"})

    def command(*arguments, base=None):
        environment = (base or {}) | user.environment()
        return run(triton_env / "bin/triton-runtime", *arguments, env=environment).stdout

    return command


@pytest.mark.parametrize("strategy", ["symlink-store", "replace-dir"])
@pytest.mark.parametrize("mode", ["poll", "explicit"])
def test_a_live_server_serves_what_is_published(
    triton_env, user, bucket, built, tmp_path, mode, strategy
):
    user.variables |= {
        "TRITON_MODEL": "m",
        "TRITON_MODEL_CONTROL_MODE": mode,
        "TRITON_PUBLISH_STRATEGY": strategy,
    }
    graphs = {n: under("b/1", onnx_files(tmp_path / str(n), n, external=True)) for n in (1, 5)}
    config = ensemble(a=2, b=1)["b/config.pbtxt"].replace('"python"', '"onnxruntime"')

    def upload(python_factor, onnx_factor):
        files = ensemble(a=python_factor, b=1) | {"b/config.pbtxt": config} | graphs[onnx_factor]
        bucket.put({path: text for path, text in files.items() if path != "b/1/model.py"})

    def update(*factors):
        upload(*factors)
        built("resolve-model")

    upload(2, 1)
    done = Event()
    flag = "--repository-poll-secs=1" if mode == "poll" else "--load-model=m"
    with serving(triton_env, user.environment(), flag) as client, ThreadPoolExecutor() as pool:

        def keep_asking():
            while not done.wait(0.02):
                echo(client, "m")

        def expect(answer):
            if mode == "explicit":
                client.call(model_route("m", "load").replace("/v2", "/v2/repository"), {})
            wait_for(lambda: echo(client, "m")[0] == answer, 60 if mode == "poll" else 0)

        asking = pool.submit(keep_asking)
        try:
            update(3, 1)
            expect(3)
            update(3, 5)
            built("models", "gc", "--keep=2")
            expect(15)
            for answer in (3, 2):
                built("models", "rollback", "m")
                built("resolve-model")
                expect(answer)
        finally:
            done.set()
        asking.result()
    built("models", "verify")


def test_gc_spares_what_a_running_server_started_with(triton_env, user, built):
    built("models", "add", "m", write_tree(user.root / "old", model(2, w="lazily read")))
    first = (user.repository / "m").resolve()
    with serving(triton_env, user.environment()):
        built("models", "add", "m", write_tree(user.root / "new", model(3)))
        built("models", "gc", "--keep=0")
        assert (first / "1/w.bin").read_text() == "lazily read"
    built("models", "gc", "--keep=0")
    assert not first.exists()


def test_models_from_the_real_hub(triton_env, user, built):
    built("models", "add", "small", f"{MINILM}/onnx/model_quantized.onnx", base=host_environment())
    assert set(contents(user.repository)) == {"small/config.pbtxt", "small/1/model.onnx"}
    (listed,) = json.loads(built("models", "list", "--json"))["models"]
    assert listed["commit"] == "751bff37182d3f1213fa05d7196b954e230abad9"
    # The generated config is part of this, so a change to it would break users' pins.
    assert listed["sha256"] == "69478c3e10534fc428dd63023d9685a87d943a492703db2e403d7bb48ea03473"
    with serving(triton_env, user.environment(TRITON_MODEL_SOURCES="local")) as client:
        values = {
            "input_ids": [101, 7592, 102],
            "attention_mask": [1] * 3,
            "token_type_ids": [0] * 3,
        }
        inputs = [
            {"name": n, "datatype": "INT64", "shape": [1, 3], "data": v} for n, v in values.items()
        ]
        assert client.infer("small", {"inputs": inputs})["last_hidden_state"]["shape"] == [
            1,
            3,
            384,
        ]
