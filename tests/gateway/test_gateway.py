"""The official client against the gateway and the real server, over a scripted engine."""

import base64
import http.client
import io
import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import psutil
import pytest
from PIL import Image

from support import python_code, run, vector_config, wait_for, write_tree
from support.hosts import alive
from support.llms import LlmHost, llm
from triton_runtime.base.errors import Error
from triton_runtime.client.http import Client
from triton_runtime.host.invocation import Invocation

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
KNOWS_TOOLS = "{{ tools | tojson }} {{ messages | tojson }} {{ messages[-1].content }}"
GEMMA = "{# image, tools and <|tool_call> #}{{ messages | tojson }} {{ messages[-1].content }}"
GEMMAS_CALL = '<|tool_call>call:weather{city:<|"|>Oslo<|"|>}<tool_call|>'
BY_WORDS = {
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
}


@pytest.fixture(scope="module")
def shared(triton_env, tmp_path_factory):
    with LlmHost(triton_env, tmp_path_factory.mktemp("gateway")) as host:
        for model in (triton_env / "share/models").iterdir():
            (host.repository / model.name).symlink_to(model)
        host.add(
            llm("m"),
            llm("tooled", template=KNOWS_TOOLS),
            llm("unsafe", template="{{ messages.__class__.__mro__ }}"),
            llm("bare", template=None),
            llm("pooling", runner="pooling"),
            llm("seeing", template=GEMMA),
            {"tooled/1/weights/tokenizer.json": json.dumps(BY_WORDS)},
        )
        host.front()
        yield host


@pytest.fixture(scope="module")
def api(shared):
    return shared.openai()


def image_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def chat(api, text, model="m", **options):
    return api.chat.completions.create(
        model=model, messages=[{"role": "user", "content": text}], **options
    )


def streamed(api, text, **options):
    messages = [{"role": "user", "content": text}]
    with api.chat.completions.stream(model="m", messages=messages, **options) as stream:
        return stream.get_final_completion()


def raw(host, method, route, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", host.openai_port, timeout=60)
    host.callback(connection.close)
    connection.request(method, route, body, headers)
    return connection


def test_a_chat_has_its_models_template_and_true_counts(shared, api):
    reply = chat(api, "say(hi there)", seed=4, n=2, stop=["x"], logit_bias={"5": 1}, top_p=None)
    assert [(c.index, c.message.content, c.finish_reason) for c in reply.choices] == [
        (0, "hi there", "stop"),
        (1, "hi there", "stop"),
    ]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (
        4,
        4,
        8,
    )
    assert shared.notes("prompt")[-1] == "[user] say(hi there) [assistant]"
    sent = shared.notes("sampling")[-2:]
    assert sorted(one["seed"] for one in sent) == [4, 5]
    assert (sent[0]["max_tokens"], sent[0]["stop"], sent[0]["logit_bias"]) == (
        1024,
        ["x"],
        {"5": 1},
    )
    assert chat(api, "go", max_completion_tokens=2).choices[0].finish_reason == "length"


def test_a_stream_adds_up_to_the_whole(api):
    options = {"n": 2, "logprobs": True, "top_logprobs": 1}
    whole = chat(api, "say(a é c)", **options)
    assert chat(api, "say(a\0\n\n😀)").choices[0].message.content == "a\0\n\n😀"
    parts = streamed(api, "say(a é c)", stream_options={"include_usage": True}, **options)
    assert parts.usage == whole.usage
    for one, other in zip(parts.choices, whole.choices, strict=True):
        assert (one.message.role, one.message.content) == ("assistant", "a é c")
        assert one.logprobs.content == other.logprobs.content
    token = whole.choices[0].logprobs.content[1]
    assert (token.token, token.logprob, token.bytes) == (" é", -2, [32, 195, 169])
    assert [other.token for other in token.top_logprobs] == ["best"]


def test_completions_take_a_list(api):
    reply = api.completions.create(model="bare", prompt=["say(a b)", "say(c)"], n=2, logprobs=0)
    assert [choice.text for choice in reply.choices] == ["a b", "a b", "c", "c"]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 6)
    assert reply.choices[0].logprobs.text_offset == [8, 9]
    chunks = api.completions.create(model="m", prompt="say( a b)", echo=True, stream=True)
    assert [chunk.choices[0].text for chunk in chunks] == ["say( a b) a", " b"]


def in_hugging_faces_form(host, model, inputs, **parameters):
    body = json.dumps({"inputs": inputs, "parameters": parameters})
    reply = raw(host, "POST", f"/models/{model}", body).getresponse()
    return reply.status, json.load(reply)


def test_hugging_faces_text_generation_drops_no_parameter(shared):
    harmless = {"n": 1, "best_of": 1, "details": True, "response_format": {"type": "json_object"}}
    for truncate in (True, 3):
        status, found = in_hugging_faces_form(
            shared, "tooled", "say(a b c)", truncate=truncate, **harmless
        )
        assert (status, found[0]["generated_text"]) == (200, "a b c")
        assert shared.notes("sampling")[-1]["structured_outputs"] == {"json": {"type": "object"}}
    for model, name, value in (
        *(("m", name, 2) for name in ("n", "best_of", "logprobs", "colour")),
        ("m", "prompt", "another"),
        ("tooled", "truncate", 2),
        ("m", "truncate", 100),  # It has no tokenizer.json to count with.
    ):
        status, found = in_hugging_faces_form(shared, model, "say(a b c)", **{name: value})
        assert (status, found["error"].partition(":")[0]) == (400, name)


def test_an_engines_shortened_vector_is_left_as_it_is_on_request(shared):
    _, unit = in_hugging_faces_form(shared, "pooling", "a", dimensions=2)
    _, own = in_hugging_faces_form(shared, "pooling", "a", dimensions=2, normalize=False)
    assert math.hypot(*own) != pytest.approx(1)
    assert unit == pytest.approx([value / math.hypot(*own) for value in own])


@pytest.mark.parametrize("ask", [chat, streamed])
@pytest.mark.parametrize(
    ("said", "content", "calls"),
    [
        (f"Let me see. <tool_call>\n{CALL}\n</tool_call>", "Let me see. ", 1),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", None, 2),
        (CALL.replace("arguments", "parameters"), None, 1),
        (f"<|channel>Well.<channel|>{GEMMAS_CALL}{GEMMAS_CALL}", "Well.", 2),
        (
            "<start_function_call>call:weather{city:<escape>Oslo<escape>}<end_function_call>",
            None,
            1,
        ),
        ("1 < 2, and <tool is no tag", "1 < 2, and <tool is no tag", 0),
        ('{"name": "other"}', '{"name": "other"}', 0),
    ],
)
def test_calls_are_found_in_each_models_own_form(api, ask, said, content, calls):
    tool = {**WEATHER, "function": {**WEATHER["function"], "strict": True}}
    (choice,) = ask(api, f"say({said})", tools=[tool]).choices
    found = [
        (c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or ()
    ]
    assert (choice.message.content or None, found) == (
        content,
        [("weather", {"city": "Oslo"})] * calls,
    )
    assert choice.finish_reason == ("tool_calls" if calls else "stop")


def test_tools_reach_a_template_with_or_without_a_place_for_them(shared, api):
    forced = chat(api, f"say({CALL})", tools=[WEATHER], tool_choice="required").choices[0].message
    assert shared.notes("sampling")[-1]["structured_outputs"]["json"]["minItems"] == 1
    assert shared.notes("prompt")[-1].startswith("[system] You can call these functions")
    history = [
        forced,
        {"role": "tool", "tool_call_id": forced.tool_calls[0].id, "content": "say(ok)"},
    ]
    for model, sign in (("m", f"<tool_call>{CALL}"), ("tooled", f'"function": {CALL}')):
        api.chat.completions.create(model=model, messages=history, tools=[WEATHER])
        assert sign in shared.notes("prompt")[-1]


def test_gemmas_calls_keep_their_special_tokens_and_their_types(shared, api):
    said = '<|tool_call>call:weather{at:{days:[1,2.5]},q:<|"|>a,b:"c"}<|"|>,dry:true}<tool_call|>'
    (call,) = chat(api, f"say({said})", "seeing", tools=[WEATHER]).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {
        "at": {"days": [1, 2.5]},
        "q": 'a,b:"c"}',
        "dry": True,
    }
    chat(api, "say(a)", "seeing")
    assert [one["skip_special_tokens"] for one in shared.notes("sampling")[-2:]] == [False, True]


def test_images_reach_the_engine_in_their_order(shared, api):
    def picture(*size):
        Image.new("RGBA", size).save(packed := io.BytesIO(), "PNG")
        return image_part(f"data:image/png;base64,{base64.b64encode(packed.getvalue()).decode()}")

    parts = [picture(3, 2), {"type": "text", "text": "say(ok)"}, picture(1, 5)]
    assert chat(api, parts, "seeing").choices[0].message.content == "ok"
    assert shared.notes("images")[-1] == [[3, 2], [1, 5]]
    assert shared.notes("corners")[-1] == [[255, 255, 255]] * 2, "what is transparent is white"
    assert shared.notes("prompt")[-1].count('{"type": "image"}') == 2
    with pytest.raises(openai.BadRequestError, match="not a picture"):
        chat(api, [image_part("data:image/png;base64,AAAA")], "seeing")


def test_embeddings_are_batched_and_the_same_in_both_encodings(api):
    texts = [f"text number {number}" for number in range(70)]
    packed = api.embeddings.create(model="minilm", input=texts)
    alone = api.embeddings.create(model="minilm", input=texts[-1], encoding_format="float")
    assert math.dist(packed.data[-1].embedding, alone.data[0].embedding) < 1e-5
    assert (len(packed.data), len(alone.data[0].embedding), alone.usage.prompt_tokens) == (
        70,
        384,
        5,
    )
    engine = api.embeddings.create(model="pooling", input=["a", "b c"], dimensions=2)
    vectors = [one.embedding for one in engine.data]
    assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1, 1])
    assert ([a / b for a, b in vectors], engine.usage.total_tokens) == (pytest.approx([2, 4]), 3)


@pytest.mark.parametrize("model", ["minilm", "pooling"])
def test_token_ids_need_a_sign_that_they_are_the_models_own(api, model):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        api.embeddings.create(model=model, input=[[15339, 1917]])
    found = api.embeddings.create(model=model, input=[7592], extra_body={"own_tokens": True})
    if model == "minilm":
        framed = api.embeddings.create(model=model, input=[101, 7592, 102])
        assert found.data == framed.data == api.embeddings.create(model=model, input="hello").data


def test_an_ensemble_too_says_when_it_has_cut_a_text(api):
    create, texts = api.embeddings.with_raw_response.create, ["a " * 254, "a " * 255, "b"]
    assert create(model="minilm", input=texts).headers["X-Truncated-Inputs"] == "1"
    assert "X-Truncated-Inputs" not in create(model="minilm", input=texts[0]).headers
    with pytest.raises(openai.BadRequestError, match="over this model's limit"):
        create(model="minilm", input=texts, extra_body={"truncate": False})


def test_a_model_whose_own_name_ends_in_a_role_is_still_reached(host):
    config = vector_config("python").replace("TYPE_FP32 dims: -1", "TYPE_STRING dims: 1", 1)
    for name, value in {"e5": 1, "e5:query": 2}.items():
        code = python_code(f"numpy.full((len(x), 2), {value})", "import numpy")
        host.add({f"{name}/config.pbtxt": config, f"{name}/1/model.py": code})
    host.front()
    create = host.openai().embeddings.create
    assert create(model="e5:query", input="a").data[0].embedding == [2, 2]
    with pytest.raises(openai.BadRequestError, match="input_type: e5 is not from the Hub"):
        create(model="e5:document", input="a")


def test_nan_from_a_model_of_the_users_own_is_an_error(host):
    code = python_code("numpy.full((len(x), 2), numpy.nan)", "import numpy")
    config = vector_config("python").replace("TYPE_FP32 dims: -1", "TYPE_STRING dims: 1", 1)
    host.add({"own/config.pbtxt": config, "own/1/model.py": code})
    host.front()
    with pytest.raises(openai.InternalServerError, match="own gave NaN"):
        host.openai().embeddings.create(model="own", input="a")


@pytest.mark.parametrize(
    ("options", "status", "param", "words"),
    [
        ({"model": "absent"}, 404, "model", "These are: bare, m, minilm, minilm_onnx"),
        ({"model": "minilm"}, 400, "model", "does not generate text"),
        ({"model": "bare"}, 400, "model", "has no chat template"),
        ({"model": "unsafe"}, 500, None, "template is unsafe"),
        ({"model": "pooling"}, 400, None, "cannot generate"),
        ({"text": "a " * 300}, 400, None, "length of 200"),
        ({"text": "a " * 300, "stream": True}, 400, None, "length of 200"),
        (
            {"text": [{"type": "input_audio"}]},
            400,
            "messages.0.content.0.type",
            "'text'",
        ),
        ({"text": [{"type": "image_url"}]}, 400, "messages.0.content.0", "must have image_url"),
        ({"text": [image_part("data:image/png;base64,")]}, 400, "messages", "m takes no images"),
        ({"text": [image_part("file:///etc/a.png")]}, 400, "messages", "we fetch no image"),
        ({"temperature": 3}, 400, "temperature", "less than or equal to 2"),
        ({"verbosity": "low"}, 400, "verbosity", "does not support"),
        ({"modalities": ["audio"]}, 400, "modalities.0", "'text'"),
        ({"top_logprobs": 1}, 400, "top_logprobs", "needs logprobs"),
        ({"tool_choice": WEATHER}, 400, "tool_choice", "not in tools"),
        ({"response_format": {"type": "json_schema"}}, 400, "response_format", "needs the field"),
    ],
)
def test_what_cannot_be_honoured_is_refused(api, options, status, param, words):
    with pytest.raises(openai.APIStatusError, match=words) as raised:
        chat(api, **{"text": "say(a)", **options})
    assert (raised.value.status_code, raised.value.param) == (status, param)


def test_errors_outside_the_routes_have_the_same_shape(shared, api):
    for request, status in ((("GET", "/docs"), 404), (("POST", "/v1/completions", "{"), 400)):
        reply = raw(shared, *request).getresponse()
        assert (reply.status, list(json.load(reply)["error"])) == (
            status,
            ["message", "type", "param", "code"],
        )
    with pytest.raises(openai.BadRequestError, match="gives only 384"):
        api.embeddings.create(model="minilm", input="a", dimensions=8)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_every_choice(shared, stream):
    prompt = f"left {stream}"
    body = {"model": "m", "prompt": prompt, "n": 2, "stream": stream, "max_tokens": 10**6}
    connection = raw(shared, "POST", "/v1/completions", json.dumps(body))
    wait_for(lambda: shared.notes("prompt").count(prompt) == 2)
    connection.close()
    wait_for(lambda: shared.notes("cancelled").count(prompt) == 2)


def test_the_clients(shared):
    assert shared.run("triton-infer", "-m", "m", "say(a b)").stdout == "a b\n"
    (vector,) = json.loads(shared.run("triton-infer", "hello", TRITON_MODEL="minilm").stdout)[
        "outputs"
    ]
    assert vector["shape"] == [1, 384]
    tensors = '{"input_ids": [101], "attention_mask": [1], "token_type_ids": [0]}'
    assert "[1, 1, 384]" in shared.run("triton-infer", "-m", "minilm_onnx", tensors).stdout
    assert (
        "takes tensors" in shared.run("triton-infer", "-m", "minilm_onnx", "hello", status=1).stderr
    )
    assert "has bare, m, minilm, pooling," in shared.run("triton-infer", "a", status=1).stderr

    typed = "say(one)\nsay(two)\n/clear\nsay(three)\n/quit\nsay(four)\n"
    command = (shared.prefix / "bin/triton-chat", "-m", "m", "--system", "S")
    assert run(*command, input=typed, env=shared.environment()).stdout == "one\ntwo\nthree\n"
    assert shared.notes("prompt")[-2:] == [
        "[system] S [user] say(one) [assistant] one [user] say(two) [assistant]",
        "[system] S [user] say(three) [assistant]",
    ]

    everything = shared.run("triton-test", status=1)
    assert "is up" in everything.stdout
    assert "minilm: embedding [1, 384]" in everything.stdout
    assert everything.stderr == "error: pooling: bad request: this model cannot generate.\n"
    flags = ("bench", "-n", "6", "--concurrent", "3", "--json", "--input", "say(bench)")
    assert json.loads(shared.run("triton-test", *flags, TRITON_MODEL="m").stdout)["failed"] == 0
    assert shared.notes("prompt").count("say(bench)") == 7


def test_the_key_the_limits_and_a_live_list(host):
    host.add(llm("m"))
    limits = {"TRITON_OPENAI_MAX_BODY_BYTES": 500, "TRITON_OPENAI_MAX_REQUESTS": 1}
    host.front(
        TRITON_OPENAI_API_KEY="open-sesame",
        TRITON_MODEL_CONTROL_MODE="explicit",
        TRITON_DEFAULT_MAX_TOKENS=2,
        TRITON_ADMIN_KEY="the-admin-key",
        **limits,
    )
    api = host.openai("open-sesame")
    with pytest.raises(openai.AuthenticationError):
        host.openai("wrong").models.list()
    statuses = [
        raw(host, "GET", route).getresponse().status for route in ("/health/ready", "/metrics")
    ]
    assert statuses == [200, 401]

    assert api.models.list().data == []
    replace(host.client, keys={"admin-key": "the-admin-key"}).load("m", 60)
    assert [model.id for model in api.models.list()] == [api.models.retrieve("m").id] == ["m"]
    assert chat(api, "go").usage.completion_tokens == 2
    with pytest.raises(openai.APIStatusError, match="limit of 500 bytes") as raised:
        chat(api, "a" * 500)
    assert raised.value.status_code == 413
    chunked = raw(
        host, "POST", "/v1/completions", iter([b" " * 501]), Authorization="Bearer open-sesame"
    )
    assert chunked.getresponse().status == 413
    with chat(api, "go", stream=True, max_tokens=10**6), pytest.raises(openai.RateLimitError):
        chat(api, "go")


def test_a_chosen_tokenizer_replaces_the_template_of_the_chosen_model(host):
    host.variables["TRITON_MODEL"] = "m"
    host.add(llm("m"), llm("other"))
    chosen = write_tree(host.root / "tokenizer", {"chat_template.jinja": "say(replaced)"})
    host.front(TRITON_OPENAI_TOKENIZER=chosen)
    replies = [chat(host.openai(), "say(own)", model) for model in ("m", "other")]
    assert [reply.choices[0].message.content for reply in replies] == ["replaced", "own"]


def test_beyond_loopback_the_gateway_holds_every_port_unless_nothing_supervises(host):
    host.add(llm("m"))

    def schemes(**variables):
        flags = Invocation(host.run("triton-serve", "--dry-run", **variables).stdout.split())
        return {flags.last(f"--{name}-address")[:7] for name in ("http", "grpc", "metrics")}

    assert schemes() == {"127.0.0"}
    assert schemes(TRITON_HOST="0.0.0.0") == schemes(TRITON_OPENAI_FRONTEND=1) == {"unix:/t"}
    assert schemes(TRITON_HOST="0.0.0.0", TRITON_SERVE_SUPERVISE=0) == {"0.0.0.0"}


def test_each_half_outlives_the_other_and_a_stop_drains_both(host):
    host.add(llm("m"))
    started, api = host.front(TRITON_ALLOW_HTTP=0, TRITON_ALLOW_GRPC=0), host.openai()
    probe = Client("127.0.0.1", host.openai_port)

    def gateway():
        return next(
            child for child in alive(started.process.children()) if "gateway" in child.cmdline()
        )

    def is_ready():
        try:
            return probe.call("/health/ready") == {"ready": True}
        except Error:
            return False

    server, first = started.server, gateway()
    first.kill()
    started.said("Restarting it")
    wait_for(is_ready)
    second, stub = gateway(), started.stub("m")
    stub.suspend()
    wait_for(lambda: not is_ready())
    assert alive([server]) == [server]
    stub.kill()
    started.said("m is loaded again")
    wait_for(is_ready)
    assert (gateway(), host.status()["server"]["pid"]) == (second, server.pid)

    wait_for(lambda: raw(host, "GET", "/v1/models").getresponse().status == 200)
    stream, tree = chat(api, "go", stream=True, max_tokens=100), started.tree()
    assert psutil.Process(host.notes("pid")[-1]) in tree
    started.child.terminate()
    assert [chunk.choices[0].finish_reason for chunk in stream][100:] == ["length"]
    assert (started.child.wait(60), alive(tree)) == (0, [])


def test_many_streams_that_fail_finish_or_are_dropped_disturb_no_other(host):
    host.add(llm("m"))
    started, api = host.front(), host.openai()

    def work(number):
        if number % 3 == 0:
            with pytest.raises(openai.BadRequestError):
                chat(api, "a " * 300, stream=True)
        elif number % 3 == 1:
            with chat(api, "go", stream=True, n=2) as stream:
                next(stream)
        assert chat(api, f"say({number})").choices[0].message.content == str(number)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(300)))
    wait_for(lambda: len(host.notes("cancelled")) == 200)
    assert "Restarting" not in started.log


def test_preflight_takes_the_gateways_port_back_too(host):
    host.add(llm("m"))
    tree = host.front().tree()
    assert len(host.preflight(TRITON_TERM_GRACE=30)["pids"]) == 2
    assert alive(tree) == []
