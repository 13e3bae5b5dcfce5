"""Requests through one director, which has its profiles loaded."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import openai
import pytest
import tritonclient.http as kserve

from support import echo, python_model, run, wait_for
from support.directors import Director
from support.llms import llm

WHERE = "x * 0 + os.getppid() + (time.sleep(float(x.flat[0])) or 0)"
STEPS = ("minilm", "minilm_onnx", "minilm_pool", "minilm_tokenize")


@pytest.fixture(scope="module")
def director(triton_env, tmp_path_factory):
    sequence = python_model("sequence", WHERE, "import os, time")
    sequence["sequence/config.pbtxt"] += "sequence_batching {}"
    models = [
        python_model("where", WHERE, "import os, time"),
        python_model("double", "x * 2"),
        python_model("spare", "x"),
        sequence,
        llm("talker"),
        {name: triton_env / "share/models" / name for name in STEPS},
    ]
    main = {"a": ["where", "sequence", "double", "talker"], "b": ["where", "sequence", "minilm"]}
    with Director(triton_env, tmp_path_factory.mktemp("routing")) as found:
        profiles = {"main": main, "extra": {"a": ["spare"]}}
        found.describe({"a": [], "b": []}, profiles, *models, max_body_mib=64).up()
        found.command("load", "main")
        yield found


def test_the_official_client_sends_binary_and_compressed_tensors(director):
    values = numpy.arange(2**21, dtype="float32")[None]
    tensor = kserve.InferInput("INPUT0", values.shape, "FP32").set_data_from_numpy(values)
    with kserve.InferenceServerClient(f"127.0.0.1:{director.port}") as client:
        for method in (None, "gzip"):
            options = dict.fromkeys(
                ("request_compression_algorithm", "response_compression_algorithm"), method
            )
            assert (
                client.infer("double", [tensor], "1", **options).as_numpy("OUTPUT0") == values * 2
            ).all()
        assert client.is_server_ready()
        assert (client.is_model_ready("double"), client.is_model_ready("spare")) == (True, False)
        assert client.get_server_metadata()["version"] == director.direct("a").version()
        assert client.get_model_metadata("minilm") == director.direct("b").call("/v2/models/minilm")
        index = {entry["name"]: entry for entry in client.get_model_repository_index()}
        assert index["where"] == {
            "name": "where",
            "version": "1",
            "state": "READY",
            "instances": ["a", "b"],
        }
        assert index["spare"] == {"name": "spare"}
        client.load_model("spare")
        assert director.answers("spare") == [1, 2]
        client.unload_model("spare")
        assert director.loaded()["a"] == ["double", "sequence", "talker", "where"]


def test_the_least_busy_instance_answers_unless_the_model_has_sequences(director):
    pids = {one["pid"] for one in director.instances().values()}
    assert {echo(director.client, "where", [0])[0] for _ in range(4)} == pids
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(echo, director.client, "where", [3])
        time.sleep(0.5)
        assert {echo(director.client, "where", [0])[0] for _ in range(4)} == pids - {
            slow.result()[0]
        }
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [0]}
    parts = [{"sequence_start": True}, {}, {}, {"sequence_end": True}]
    requests = [{"inputs": [tensor], "parameters": {"sequence_id": 1, **part}} for part in parts]
    assert (
        len({director.client.infer("sequence", one)["OUTPUT0"]["data"][0] for one in requests}) == 1
    )


def test_generate_streams_and_openai_reaches_both_instances(director):
    start, arrivals = time.monotonic(), []
    body = {"text_input": "go", "stream": True, "max_tokens": 60}
    for _ in director.client.events("/v2/models/talker/generate_stream", body):
        arrivals.append(time.monotonic() - start)
    assert arrivals[0] < arrivals[-1] - 0.5
    answer = director.client.call("/v2/models/talker/generate", {"text_input": "say(hi)"})
    assert answer["text_output"].endswith("hi")

    client = director.openai()
    tasks = {model.id: model.task for model in client.models.list()}
    assert (tasks["minilm"], tasks["talker"], tasks["double"]) == (
        "embedding",
        "text-generation",
        None,
    )
    messages = [{"role": "user", "content": "say(hello there)"}]
    chunks = client.chat.completions.create(model="talker", messages=messages, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "hello there"
    assert len(client.embeddings.create(model="minilm", input="a").data[0].embedding) == 384
    with client.completions.create(
        model="talker", prompt="left", max_tokens=150, stream=True
    ) as stream:
        next(stream)
    wait_for(lambda: "left" in director.notes("cancelled"), 10)
    with pytest.raises(openai.NotFoundError, match="director load extra"):
        client.completions.create(model="spare", prompt="a")


def test_the_commands_need_only_the_url(director):
    def alone(command, *arguments, **options):
        environment = {"TRITON_DIRECTOR_URL": f"{director.client.url()}/"}
        return run(director.prefix / "bin" / command, *arguments, env=environment, **options).stdout

    assert json.loads(alone("triton-infer", "-m", "double", "[4]"))["outputs"][0]["data"] == [8]
    assert alone("triton-chat", input="say(yes)\n") == "yes\n"
    assert "  minilm_pool: ready (profile main)" in alone("triton-test", "health")


@pytest.mark.parametrize(
    ("route", "body", "status", "said"),
    [
        (
            "/v2/models/spare/infer",
            {},
            404,
            "director load extra, or POST to /v2/repository/models/spare/load",
        ),
        ("/v2/models/duoble/infer", {}, 404, "Did you mean double?"),
        ("/v2/models/double/versions/2/infer", {}, 404, "no loaded version 2"),
        ("/v2/models/double/infer", b"{", 400, "not valid JSON"),
        ("/v2/repository/models/spare/load", {"parameters": {"config": "{}"}}, 403, "upload code"),
        (
            "/v2/repository/models/spare/load",
            {"parameters": {"file:1/model.py": ""}},
            403,
            "upload code",
        ),
        (
            "/v2/repository/models/spare/load",
            {"parameters": {"file:1/m": "a" * 70000}},
            413,
            "upload code",
        ),
        ("/v2/repository/models/spare/load", {"parameters": {"instance": "c"}}, 404, "It has a, b"),
        ("/v2/repository/models/spare/load", {"parameters": {"instance": None}}, 400, "is wrong"),
        ("/v2/repository/models/spare/load", b"[", 400, "not a JSON object"),
        ("/v2/repository/models/%2E%2E/load", {}, 404, "no model"),
        ("/v2/repository/models/double/unload", {}, 409, "the profile main needs it"),
        ("/v2/models/double/../../repository/models/spare/load", {}, 404, "no such route"),
        ("/v2/systemsharedmemory/status", None, 404, "no such route"),
        ("/director/profiles/mian/load", {}, 404, "Did you mean main?"),
        ("/director/profiles/main/unload", None, 405, "Use POST"),
    ],
)
def test_a_refusal_says_why(director, route, body, status, said):
    answer = director.ask(route, body)
    assert (answer[0], said in json.loads(answer[1])["error"]) == (status, True), answer
    assert "spare" not in director.loaded()["a"]


def test_a_body_over_the_limit_is_refused_whether_or_not_it_states_its_size(director):
    (director.root / "big").write_bytes(b" " * (65 << 20))
    for header in ("Accept: */*", "Transfer-Encoding: chunked"):
        url = director.client.url("/v2/models/double/infer")
        sent = run(
            "curl",
            "-s",
            "--noproxy",
            "*",
            "-H",
            header,
            "--data-binary",
            "@big",
            url,
            cwd=director.root,
        )
        assert "over the limit" in sent.stdout


def test_metrics_have_each_family_once_and_every_instance(director):
    echo(director.client, "double")
    page = director.client.text("/metrics")
    families = re.findall(r"(?m)^# TYPE (\S+)", page)
    assert len(families) == len(set(families))
    tritons = [line for line in page.splitlines() if line.startswith("nv_")]
    assert all(
        re.match(r'\w+\{instance="([ab])",.*triton_instance="\1"\} ', one) for one in tritons
    )
    assert re.search(r'nv_inference_count\{instance="a",model="double",version="1",.* [1-9]', page)
    assert re.search(r'triton_model_info\{health="ready",.*"\w{64}",triton_instance="a"', page)
    assert 'nv_inference_count{instance="b",model="minilm"' in page
    assert 'triton_director_instance_up{instance="b",triton_instance="b"} 1' in page
