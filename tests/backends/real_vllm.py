"""SmolLM2 on vLLM itself. `scripts/test --llm` builds the engine and runs these, in this order."""

import json
import math
import os
import re
import struct
import sys
from dataclasses import replace
from pathlib import Path

import openai
import psutil
import pydantic
import pytest

from support import CHECKOUT, run, user_environment, wait_for, write_tree
from support.hosts import ISOLATED, alive
from support.llms import VLLM_CONFIG, LlmHost
from support.nix import build, last_path
from triton_dev import environments
from triton_dev.cpu_vllm import VARIABLES
from triton_runtime.base.errors import Error
from triton_runtime.client.http import Client

PYTHON = os.environ["CPU_VLLM_PYTHON"]
CAP = 200
ENGINE = {"dtype": "float32", "enforce_eager": True, "max_model_len": 1024}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
PROMPT = "Once upon a time"

DIRECTLY = """
import json, sys, vllm
weights, (engine, question, prompt) = sys.argv[1], json.loads(sys.argv[2])
llm, greedy = vllm.LLM(weights, **engine), vllm.SamplingParams(temperature=0, max_tokens=24)
outputs = [llm.chat(question, greedy)[0], llm.generate(prompt, greedy)[0]]
answers = [(o.outputs[0].text, len(o.prompt_token_ids), len(o.outputs[0].token_ids)) for o in outputs]
json.dump(answers, open(sys.argv[3], "w"))
"""  # noqa: E501


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    link = tmp_path_factory.mktemp("smollm2") / "result"
    return last_path(build("triton-model-smollm2", link=link)) / "share/models/smollm2"


@pytest.fixture(scope="module")
def direct(package, tmp_path_factory):
    """In a network of its own, since vLLM by itself listens on every interface."""
    home = tmp_path_factory.mktemp("direct")
    variables = user_environment(
        home, VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", **VARIABLES
    )
    given = json.dumps([ENGINE, QUESTION, PROMPT])
    run(*ISOLATED, PYTHON, "-c", DIRECTLY, package / "weights", given, home / "out", env=variables)
    return json.loads((home / "out").read_text())


@pytest.fixture(scope="module")
def host(triton_env, package, tmp_path_factory):
    with LlmHost(triton_env, tmp_path_factory.mktemp("real"), PYTHON) as host:
        model = host.root / "project/models/smollm2"
        model.mkdir(parents=True)
        for entry in package.iterdir():
            (model / entry.name).symlink_to(entry)
        metrics = 'parameters { key: "REPORT_CUSTOM_METRICS" value { string_value: "true" } }'
        (model / "config.pbtxt").write_text(f'backend: "vllm" {metrics}')
        del host.variables["TRITON_MODEL_REPOSITORY"]
        host.variables |= VARIABLES | {"TRITON_MODEL_CONTROL_MODE": "explicit"}
        host.run(
            "triton-resolve-model", TRITON_VLLM_CONFIG=json.dumps(ENGINE), TRITON_MAX_TOKENS=CAP
        )
        host.client = replace(host.client, timeout=300)
        host.started = host.front("--load-model=smollm2", "--load-model=minilm")
        yield host


@pytest.fixture(scope="module")
def api(host):
    return host.openai()


def chat(api, messages=QUESTION, **options):
    return api.chat.completions.create(
        model="smollm2", messages=messages, **{"temperature": 0, **options}
    )


def long_stream(api):
    return chat(api, stream=True, max_tokens=CAP, extra_body={"ignore_eos": True})


def test_greedy_output_equals_vllm_called_directly(direct, api):
    reply = chat(api, max_tokens=24)
    text = api.completions.create(model="smollm2", prompt=PROMPT, temperature=0, max_tokens=24)
    ours = [(reply.choices[0].message.content, reply.usage), (text.choices[0].text, text.usage)]
    assert [[said, usage.prompt_tokens, usage.completion_tokens] for said, usage in ours] == direct
    assert "Paris" in direct[0][0]


def test_a_stream_is_the_same_text_in_pieces(direct, host, api):
    pieces = [chunk.choices[0].delta.content for chunk in chat(api, max_tokens=24, stream=True)]
    assert ("".join(pieces), len(pieces) > 3) == (direct[0][0], True)
    events = host.generate("smollm2", PROMPT, {"temperature": 0, "max_tokens": 24}, stream=True)
    assert "".join(event["text_output"] for event in events) == direct[1][0]


def test_stop_seed_and_logprobs(direct, api):
    stopped = chat(api, stop="Paris", logprobs=True, top_logprobs=2).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == (
        direct[0][0].split("Paris")[0],
        "stop",
    )
    first = stopped.logprobs.content[0]
    assert (first.token, len(first.top_logprobs)) == (first.top_logprobs[0].token, 2)
    one, again = (
        [c.message.content for c in chat(api, temperature=1.5, seed=1, n=2, max_tokens=12).choices]
        for _ in "ab"
    )
    assert one == again
    assert one[0] != one[1]


def test_a_json_schema_and_a_forced_tool_call(api):
    class Place(pydantic.BaseModel):
        city: str = pydantic.Field(max_length=12)

    class Answer(pydantic.BaseModel):
        place: Place

    asking = {"model": "smollm2", "messages": QUESTION, "temperature": 0}
    assert (
        api.chat.completions.parse(response_format=Answer, **asking)
        .choices[0]
        .message.parsed.place.city
    )
    forced = {"type": "function", "function": {"name": "Answer"}}
    (choice,) = api.chat.completions.parse(
        tools=[openai.pydantic_function_tool(Answer)], tool_choice=forced, **asking
    ).choices
    assert choice.finish_reason == "tool_calls"
    assert choice.message.tool_calls[0].function.parsed_arguments.place.city


def test_the_token_cap_and_the_length_limit(host, api):
    reply = chat(api, max_tokens=900, extra_body={"ignore_eos": True})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (CAP, "length")
    with pytest.raises(openai.BadRequestError, match="1024"):
        chat(api, [{"role": "user", "content": "word " * 2000}])


@pytest.mark.parametrize(
    "sampling",
    [
        {"top_k": 1.5},
        {"seed": 2**70},
        {"logit_bias": {"99999999": 1}},
        {"structured_outputs": '{"regex": "("}'},
        {"structured_outputs": '{"colour": 1}'},
    ],
)
def test_bad_parameters_leave_the_engine_running(host, sampling):
    with pytest.raises(Error, match=r"^(?!vLLM)"):
        host.generate("smollm2", "a", sampling)
    assert host.generate("smollm2", "a", {"max_tokens": 1})


def test_a_client_that_leaves_stops_the_generation(host, api):
    def generated():
        said = Client("127.0.0.1", host.ports[2]).text("/metrics")
        return int(re.search(r"vllm:generation_tokens_total\S+ (\d+)", said)[1])

    def is_idle():
        workers = host.started.stub("smollm2").children(recursive=True)
        return sum(worker.cpu_percent(0.5) for worker in workers) < 20

    before = generated()
    with long_stream(api) as stream:
        next(stream)
    chat(api, max_tokens=30, extra_body={"ignore_eos": True})
    assert generated() - before < 30 + CAP / 2
    wait_for(is_idle)


def test_nothing_listens_beyond_loopback(host):
    sockets = [found for process in host.started.tree() for found in process.net_connections()]
    listening = {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN}
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_the_documented_examples(host):
    page = (CHECKOUT / "docs/llms.md").read_text().partition("## Asking")[2].partition("\n## ")[0]
    page = page.replace(":9000", f":{host.openai_port}").replace(":8000", f":{host.ports[0]}")
    examples = re.findall(r"(?s)```(sh|python)\n(.*?)```", page)
    variables = host.environment(PATH=f"{host.prefix}/bin:{os.defpath}")
    for language, code in examples:
        said = run(
            sys.executable if language == "python" else "bash", "-c", code, env=variables
        ).stdout
        assert "Paris" in said or '"shape":[1,384]' in said
    assert len(examples) == 4


def test_an_unload_mid_stream_frees_every_process(host, api):
    stub = host.started.stub("smollm2")
    tree = [stub, *stub.children(recursive=True)]
    with long_stream(api) as stream:
        next(stream)
        host.client.unload("smollm2")
        wait_for(lambda: not alive(tree))
    assert len(tree) > 2
    wait_for(
        lambda: (
            {"name": "smollm2", "version": "1", "state": "UNAVAILABLE", "reason": "unloaded"}
            in host.client.index()
        )
    )
    left = ["minilm", "minilm_onnx", "minilm_pool", "minilm_tokenize"]
    assert [model.id for model in api.models.list()] == left


def load_variant(host, package, name, files=(), **arguments):
    engine = json.dumps({"model": str(package / "weights"), **ENGINE, **arguments})
    own = {"config.pbtxt": VLLM_CONFIG, "1/model.json": engine, **dict(files)}
    write_tree(host.root / ".cache/triton-runtime/models" / name, own)
    host.client.load(name, 600)


def test_a_pooling_model_gives_embeddings(host, api, package):
    load_variant(host, package, "pooling", runner="pooling", convert="embed")
    reply = api.embeddings.create(
        model="pooling", input=["A cat sat.", "Taxes are due.", "A cat sat."]
    )
    first, other, again = (one.embedding for one in reply.data)
    assert (len(first), reply.usage.prompt_tokens) == (576, 13)
    assert math.dist(first, again) < 1e-3 < math.dist(first, other)
    with pytest.raises(openai.BadRequestError, match="cannot generate"):
        api.completions.create(model="pooling", prompt="a")
    host.client.unload("pooling")


def test_a_lora_adapter_changes_only_the_requests_that_name_it(direct, host, api, package):
    matrix = struct.pack("<576f", *(math.sin(place) for place in range(576))) * 8
    stem = "base_model.model.model.layers.0.self_attn.o_proj"
    header = {
        f"{stem}.lora_{half}.weight": {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [start, start + len(matrix)],
        }
        for half, shape, start in (("A", [8, 576], 0), ("B", [576, 8], len(matrix)))
    }
    text = json.dumps(header).encode()
    files = {
        "1/multi_lora.json": '{"noisy": "noisy"}',
        "1/noisy/adapter_config.json": '{"r": 8, "lora_alpha": 800, "target_modules": ["o_proj"]}',
        "1/noisy/adapter_model.safetensors": struct.pack("<Q", len(text)) + text + matrix * 2,
    }
    load_variant(host, package, "tuned", files, enable_lora=True, dtype="bfloat16")
    asking = {"model": "tuned", "prompt": PROMPT, "temperature": 0, "max_tokens": 3}
    adapted = api.completions.create(**asking, extra_body={"lora_name": "noisy"}).choices[0].text
    plain = api.completions.create(**asking).choices[0].text
    assert (direct[1][0].startswith(plain), adapted == plain) == (True, False)


def test_the_packaged_engine_has_every_name_that_we_call(package, tmp_path):
    """It is newer than the one above, and for CUDA. Its package takes 10 GB."""
    backend = last_path(build("triton-vllm-backend", link=tmp_path / "result")) / "backends/vllm"
    venv = Path((backend / "child-python-path.txt").read_text().strip()).parents[2]
    (driver,) = environments.conda_prefix("driver-595").rglob("libcuda.so.1")
    examples = CHECKOUT.glob("models/gpu/*/1/model.json")
    program = (venv / "bin/python3", "-BP", CHECKOUT / "tests/support/vllm_names.py")
    variables = user_environment(tmp_path, LD_LIBRARY_PATH=driver.parent)
    run(*ISOLATED, *program, backend, package / "weights", *examples, env=variables)
