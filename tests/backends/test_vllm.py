"""The backend in the real server, over a scripted engine. real_engine.py has vLLM itself."""

import json

import psutil
import pytest

from support import CHECKOUT, run, wait_for, write_tree
from support.hosts import alive
from support.llms import LlmHost, llm
from triton_runtime.base.errors import Error
from triton_runtime.client.http import Client, model_route

pytestmark = pytest.mark.slow

EVERYTHING = (
    "finish_reason",
    "cumulative_logprob",
    "logprobs",
    "num_input_tokens",
    "num_output_tokens",
)
ASK_ALL = {f"return_{name}": True for name in EVERYTHING}


@pytest.fixture
def host(triton_env, scratch):
    with LlmHost(triton_env, scratch) as found:
        yield found


def endless(host, model="m"):
    body = {"text_input": "go", "stream": True, "max_tokens": 10**6}
    events = host.client.events(model_route(model, "generate_stream"), body)
    next(events)
    return events


def engine_tree(host):
    engine = psutil.Process(host.notes("pid")[-1])
    return [engine, *engine.children()]


def test_the_interface(host):
    metrics = 'parameters { key: "REPORT_CUSTOM_METRICS" value { string_value: "true" } }'
    adapters = {"m/1/multi_lora.json": '{"poet": "poet"}', "m/1/poet": None}
    host.add(
        llm("m", metrics, enable_lora="True", override_generation_config={"max_new_tokens": 5})
        | adapters
    )
    host.serve()
    assert host.notes("arguments")[0]["model"] == str(host.repository / "m/1/weights")

    whole = host.client.call(
        model_route("m", "generate"), {"text_input": "say( é b)", "temperature": "0.5"}
    )
    assert (whole["text_output"], "logprobs" in whole) == ("say( é b) é b", False)
    assert host.notes("sampling")[-1]["temperature"] == 0.5

    first, last = host.generate("m", "x say(a b)", {"logprobs": 1}, stream=True, **ASK_ALL)
    assert [(e["text_output"], e["finish_reason"]) for e in (first, last)] == [
        ("a", "None"),
        (" b", "stop"),
    ]
    assert [
        last[name] for name in ("cumulative_logprob", "num_input_tokens", "num_output_tokens")
    ] == [-4, 3, 1]
    assert json.loads(last["logprobs"])[0]["7"] == {"logprob": -2, "rank": 2, "decoded_token": " b"}

    (capped,) = host.generate("m", "go", {"n": 2, "max_tokens": 99, "lora_name": "poet"}, **ASK_ALL)
    assert (capped["num_output_tokens"], capped["finish_reason"]) == ([5, 5], ["length"] * 2)
    assert host.notes("lora")[-1] == str(host.repository / "m/1/poet")

    said = Client("127.0.0.1", host.ports[2]).text("/metrics")
    assert 'vllm:generation_tokens_total{model="m",version="1"} 14' in said
    assert 'vllm:request_params_n_sum{model="m",version="1"} 4' in said

    for inputs, complaint in [
        ({"sampling_parameters": "{"}, "is not JSON"),
        ({"sampling": {"top_k": 1.5}}, "top_k: Expected `int`"),
        ({"sampling": {"seed": 2**70}}, "seed"),
        ({"sampling": {"n": 10**6}}, "limit of 128"),
        ({"sampling": {"colour": 1}}, "colour is not a sampling parameter"),
        ({"sampling": {"lora_name": "other"}}, r"Use one of \['poet'\]"),
        ({"stream": True, "exclude_input_in_output": False}, "cannot hold its input"),
        ({"embedding_request": '{"input": "a"}'}, "cannot embed"),
    ]:
        with pytest.raises(Error, match=complaint):
            host.generate("m", "go", **inputs)
    assert len(host.notes("pid")) == 1


def test_a_load_that_fails_says_why(host):
    models = {
        "AsyncEngineArgs.*'colour'": llm("a", colour=1),
        "absent is missing": llm("b", model="./absent"),
        "multi_lora.json cannot be read": llm("c", enable_lora=True),
    }
    host.add()
    for files in models.values():  # Past the resolver, which would refuse the last two itself.
        write_tree(host.repository, files)
    host.serve(TRITON_MODEL_CONTROL_MODE="explicit")
    for name, complaint in zip("abc", models, strict=True):
        with pytest.raises(Error, match=complaint):
            host.client.load(name, 60)
    failed = host.run(
        "triton-serve",
        status=1,
        TRITON_VLLM_PYTHON="",
        TRITON_SERVE_CHECK=0,
        TRITON_SERVE_SUPERVISE=1,
        TRITON_TERM_GRACE=0,
    )
    assert "or set TRITON_VLLM_PYTHON" in failed.stderr


def test_a_client_that_leaves_cancels_and_an_unload_mid_stream_frees_everything(host):
    host.add(llm("m"))
    host.serve("--load-model=m", TRITON_MODEL_CONTROL_MODE="explicit")
    tree = engine_tree(host)
    endless(host).close()
    wait_for(lambda: host.notes("cancelled") == ["go"])

    events = endless(host)
    host.client.unload("m")
    with pytest.raises(Error, match="unloaded during this request"):
        list(events)
    wait_for(lambda: host.client.index()[0]["state"] == "UNAVAILABLE")
    assert (len(tree), alive(tree)) == (2, [])


def test_a_killed_server_leaves_no_engine(host):
    host.add(llm("m"))
    started = host.serve()
    tree, regions = engine_tree(host), started.regions()
    for process in (started.stub("m"), started.process):
        process.kill()
    wait_for(lambda: not alive(tree))
    for region in regions:
        region.unlink(missing_ok=True)


def test_a_dead_engine_is_started_again_once_and_then_shows_in_status(host):
    host.add(llm("m"))
    server = host.serve()
    tree, events = engine_tree(host), endless(host)
    for failing in (lambda: host.generate("m", "die()"), lambda: list(events)):
        with pytest.raises(Error, match="vLLM died"):
            failing()

    def answers():
        try:
            return host.generate("m", "say(hi)")
        except Error:
            return None

    wait_for(answers)
    assert alive(tree) == []
    tree = engine_tree(host)
    stub = tree[0].parent()
    tree[0].kill()
    wait_for(lambda: not alive([stub, *tree]))
    assert host.status(1)["by_name"]["m"]["health"] == "dead"
    assert "m: vLLM keeps dying, so its stub exits." in server.log


def test_the_health_check_parameter_unloads_instead(host):
    host.add(
        llm("m", 'parameters { key: "ENABLE_VLLM_HEALTH_CHECK" value { string_value: "true" } }')
    )
    host.serve("--load-model=m", TRITON_MODEL_CONTROL_MODE="explicit")
    engine_tree(host)[0].kill()
    wait_for(lambda: host.client.index()[0]["state"] == "UNAVAILABLE")


def test_a_weights_only_package_becomes_a_model(host):
    defaults = '\ufeff{"max_model_len": 100, "gpu_memory_utilization": 0.5}\r\n'
    write_tree(
        host.root,
        {"project/models/w/model-defaults.json": defaults, "project/models/w/weights": None},
    )
    del host.variables["TRITON_MODEL_REPOSITORY"]

    def assembled(**variables):
        repository = host.run("triton-setup-models", **variables).stdout.strip()
        return json.loads(run("cat", f"{repository}/w/1/model.json").stdout)

    plain = {"max_model_len": 100, "gpu_memory_utilization": 0.5, "model": "./weights"}
    assert assembled(TRITON_MAX_TOKENS="") == plain
    assert assembled(
        TRITON_VLLM_CONFIG='{"max_model_len": 7, "override_generation_config": {"a": 1}}'
    ) == plain | {
        "max_model_len": 7,
        "override_generation_config": {"a": 1, "max_new_tokens": 1024},
    }
    refused = host.run(
        "triton-setup-models", status=1, TRITON_VLLM_CONFIG="[1]", TRITON_MAX_TOKENS="0"
    )
    assert len(refused.stderr.splitlines()) == 2

    host.run("triton-resolve-model", TRITON_MAX_TOKENS=3)
    host.serve("--load-model=w", TRITON_MODEL_CONTROL_MODE="explicit")
    assert host.generate("w", "go", {"max_tokens": 9})[0]["text_output"] == "go w0 w1 w2"


def test_gpu_examples_are_sound_and_are_assembled_only_by_name(host):
    checked = host.run("triton-runtime", "check", "--json", CHECKOUT / "models/gpu", status=1)
    errors = [f["file"] for f in json.loads(checked.stdout)["findings"] if f["severity"] == "error"]
    # A GPU builds the plan, and its backend needs a server pin.
    lacking = ("1/model.plan", "config.pbtxt")
    assert errors == [f"{CHECKOUT}/models/gpu/tensorrt_identity/{name}" for name in lacking]
    host.variables["FLOX_ENV_PROJECT"] = CHECKOUT
    assembled = host.root / ".cache/triton-runtime/models"
    examples = {path.name for path in (CHECKOUT / "models/gpu").iterdir()}
    for chosen, expected in (("qwen3_8b", {"qwen3_8b"}), ("", set())):
        assert "warning" not in host.run("triton-setup-models", TRITON_MODEL=chosen).stderr
        assert examples & {path.name for path in assembled.iterdir()} == expected


@pytest.mark.parametrize(
    ("capability", "has_nvcc", "attention", "sampler"),
    [
        (7, False, "TRITON_ATTN", "0"),
        (9, False, None, "0"),
        (10, False, "TRITON_ATTN", "0"),
        (10, True, None, "1"),
    ],
)
def test_with_no_nvcc_nothing_that_calls_it_is_chosen(
    host, capability, has_nvcc, attention, sampler
):
    toolkit = write_tree(host.root / "cuda", {"bin/nvcc": ""})
    (toolkit / "bin/nvcc").chmod(0o755 if has_nvcc else 0o644)
    host.add(llm("m"))
    host.serve(SCRIPTED_CAPABILITY=capability, CUDA_HOME=toolkit)
    assert (host.notes("arguments")[0]["attention_backend"], host.notes("sampler")) == (
        attention,
        [sampler],
    )


def test_a_model_json_for_an_earlier_release_still_loads(host):
    host.add(llm("m", tensor_parallel_size=2, distributed_executor_backend="ray", swap_space=4))
    host.serve()
    assert host.notes("arguments")[0]["distributed_executor_backend"] is None
