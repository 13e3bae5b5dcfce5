"""Large requests to Hub models: their memory, their turns, and their clients leaving."""

import base64
import json
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from support import peak_mib, wait_for, write_tree
from support.fronts import Gateway, by_serve, wire
from support.hub import CTC_MODEL, MODELS, minilm_repository
from support.llms import LlmHost
from support.running import NETWORK, Runner
from triton_runtime.host import processes, stubs

pytestmark = pytest.mark.slow

LONG_TEXT = "The quick brown fox jumps over the lazy dog near Berlin. " * 40
HANG_SECONDS = 4


@pytest.fixture(scope="module")
def heavy(made):
    return made("heavy_inputs")


@pytest.fixture(scope="module")
def served(torch_env, tmp_path_factory):
    with Runner(torch_env, tmp_path_factory.mktemp("load"), **NETWORK) as runner:
        sources = {"embed": MODELS["minilm"], "ctc": CTC_MODEL}
        sources |= {
            "ner": MODELS["names"],
            "whisper": MODELS["whisper"],
            "resnet": MODELS["resnet"],
        }
        named = (f"{name}=hf://{source}" for name, source in sources.items())
        started = runner.up(*named, TRITON_HANG_TIMEOUT=HANG_SECONDS)
        gateway = Gateway(runner, started, runner.ports[0])
        gateway.clients = runner.clients
        yield gateway
        assert "Reloading it" not in started.log


def timed(call, *arguments):
    start = time.monotonic()
    return call(*arguments), time.monotonic() - start


def as_base64(file):
    return base64.b64encode(file.read_bytes()).decode()


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def await_work(stub, seconds=1):
    before = cpu_seconds(stub)
    wait_for(lambda: cpu_seconds(stub) > before + seconds)


def is_idle(stub):
    before = cpu_seconds(stub)
    time.sleep(1)
    return cpu_seconds(stub) < before + 0.1


def test_what_is_past_a_limit_is_refused_before_it_takes_memory(served, heavy):
    hour = as_base64(heavy / "hour.flac")
    for model, body, cause in (
        ("embed", {"inputs": ["a"] * 256, "prompt": "a " * 5 * 2**20}, "1048576 characters"),
        ("embed", {"inputs": ["a"] * 256, "prompt": "a " * 2**14}, "16384 characters"),
        ("embed", {"inputs": " " * 2**24 + "a"}, "1048576 characters"),
        ("ner", {"inputs": "Ada lives " * (2**24 // 10)}, "1048576 characters"),
        ("ner", {"inputs": LONG_TEXT * 100, "stride": 509}, "from 0 to 384"),
        ("whisper", {"inputs": [hour] * 10}, "3600 s in one request"),
    ):
        (stub,) = served.stubs(model)
        before = peak_mib(stub)
        assert cause in served.clients.refusal(f"/models/{model}", body)
        assert peak_mib(stub) < before + 300


def test_a_refusal_counts_from_the_start_of_the_clients_own_list(served):
    texts = ["word"] * 700
    texts[611] = LONG_TEXT
    body = {"model": "embed", "input": texts, "truncate": False}
    assert "text 611 is over" in served.clients.refusal("/v1/embeddings", body)


def test_a_long_request_is_refused_for_its_first_fault_though_it_runs_in_another_order(served):
    """The text of many short tokens is over the limit, but looks smaller than those that fit."""
    texts = [LONG_TEXT[:900]] * 250
    texts[100], texts[200] = "a " * 300, LONG_TEXT
    body = {"model": "embed", "input": texts, "truncate": False}
    assert "text 100 is over" in served.clients.refusal("/v1/embeddings", body)


def embeddings(served, texts):
    found = served.clients.openai.embeddings.create(model="embed", input=texts)
    return np.array([one.embedding for one in found.data])


def test_slices_change_no_answer_and_no_order(served):
    texts = [LONG_TEXT[: 7 * number + 5] for number in np.random.default_rng(0).permutation(300)]
    alone = np.concatenate([embeddings(served, [text]) for text in texts[::10]])
    np.testing.assert_allclose(embeddings(served, texts)[::10], alone, atol=1e-5)


def kserve(texts):
    return {
        "inputs": [{"name": "text", "datatype": "BYTES", "shape": [len(texts), 1], "data": texts}]
    }


@pytest.mark.parametrize("kind", ["texts", "tensors", "one text", "images", "whisper", "ctc"])
def test_a_short_request_takes_its_turn_and_a_client_that_leaves_is_dropped(served, heavy, kind):
    picture, hour, words = (as_base64(heavy / name) for name in ("a.png", "hour.flac", "words.wav"))
    embedding = {"model": "embed", "input": [LONG_TEXT[:1800]] * 2048}
    model, route, body, clients, little = {
        "texts": ("embed", "/v1/embeddings", embedding, 20, "word"),
        "tensors": ("embed", "/v2/models/embed/infer", kserve([LONG_TEXT] * 2048), 3, "word"),
        "one text": ("ner", "/models/ner", {"inputs": LONG_TEXT * 400}, 3, "Ada lives in Paris"),
        "images": ("resnet", "/models/resnet", {"inputs": [picture] * 2048}, 3, picture),
        "whisper": ("whisper", "/models/whisper", {"inputs": hour}, 1, words),
        "ctc": ("ctc", "/models/ctc", {"inputs": hour}, 1, words),
    }[kind]
    short = {"inputs": little}
    right = served.clients.ask(f"/models/{model}", short)
    assert right[0] == 200
    (stub,) = served.stubs(model)
    before = peak_mib(stub)
    callers = [served.connect(wire(route, body)) for _ in range(clients)]
    await_work(stub, 4)
    for _ in range(3):
        assert served.clients.ask(f"/models/{model}", short) == right
    for caller in callers:  # None has its answer yet.
        caller.setblocking(False)
        with pytest.raises(BlockingIOError):
            caller.recv(1)
        caller.close()
    spent = cpu_seconds(stub)
    for _ in range(50):  # As another server on the host does when it starts.
        stubs.remove_regions()
        time.sleep(0.01)
    wait_for(lambda: is_idle(stub), 30)
    assert cpu_seconds(stub) < spent + 15
    assert peak_mib(stub) < before + 1200
    assert served.stubs(model) == [stub]


def test_progress_counts_as_life(served):
    """One request outlasts the gateway's patience, and a queue of them the supervisor's."""
    (stub,) = served.stubs("embed")
    patience, count = 2 * HANG_SECONDS + 10, 256
    _, seconds = timed(embeddings, served, [LONG_TEXT] * count)
    clients = math.ceil(1.3 * patience / seconds)
    with ThreadPoolExecutor(clients) as pool:
        body = kserve([LONG_TEXT] * count)
        asking = [pool.submit(served.ask, "/v2/models/embed/infer", body) for _ in range(clients)]
    assert [one.result().status for one in asking] == [200] * clients
    assert processes.is_alive(stub)


def test_long_requests_that_interleave_get_their_own_answers(served, made):
    files, transcribe = made("speech_answers"), served.clients.openai.audio.transcriptions.create

    def segments(name):
        found = transcribe(model="whisper", file=files / name, response_format="verbose_json")
        return [(one.text, one.start, one.tokens) for one in found.segments]

    def entities(strategy):
        body = {"inputs": LONG_TEXT * 3, "aggregation_strategy": strategy}
        return served.clients.ask("/models/ner", body)

    work = [(segments, "long.wav"), (segments, "plain.wav"), (entities, None), (entities, "none")]
    alone = [call(argument) for call, argument in work]
    with ThreadPoolExecutor(len(work)) as pool:
        assert list(pool.map(lambda pair: pair[0](pair[1]), work)) == alone


@pytest.mark.parametrize("event", ["unload", "stop", "kill"])
def test_a_long_request_is_answered_whatever_befalls_its_model(triton_env, scratch, event):
    """Triton does not count it as running, so only the backend and the gateway see to that."""
    with LlmHost(triton_env, scratch) as host, ThreadPoolExecutor(1) as pool:
        source = write_tree(scratch / "source", minilm_repository(triton_env))
        host.run("triton-runtime", "models", "add", "embed", source)
        gateway = by_serve(host)
        (stub,), server = gateway.stubs("embed"), gateway.started.server
        # Even on busy cores, it must end within the 30 s that a stop gives to requests.
        asking = pool.submit(gateway.ask, "/v2/models/embed/infer", kserve([LONG_TEXT] * 100))
        await_work(stub)
        if event == "unload":
            host.client.unload("embed")
        elif event == "stop":
            gateway.started.child.terminate()
        else:
            stub.kill()
        assert asking.result(60).status == (503 if event == "kill" else 200)
        wait_for(lambda: not processes.is_alive(stub))
        if event == "stop":
            assert gateway.started.child.wait(20) == 0
        else:
            assert gateway.started.server == server


@pytest.mark.parametrize(
    ("engine", "variables"),
    [("onnx", {}), ("onnx", {"TRITON_MAX_INPUT_TOKENS": 1024}), ("torch", {})],
)
def test_a_text_of_8192_tokens_fits_in_memory(torch_env, heavy, tmp_path, engine, variables):
    right = json.loads((heavy / "answers.json").read_text())
    with Runner(torch_env, tmp_path) as runner:
        started = runner.up(heavy / "long", "--engine", engine, **variables)
        stub = started.stub("long")
        before, resident = peak_mib(stub), stub.memory_info().rss
        body = {"model": "long", "input": [right["text"]] * 2}
        status, answer, headers = runner.clients.ask_with_headers("/v1/embeddings", body)
        said = re.search(
            r"long: it cuts texts at (\d+) tokens.*TRITON_MAX_INPUT_TOKENS", started.log
        )
        length = int(said[1]) if said else 8192
        assert (status, answer["usage"]["total_tokens"]) == (200, 2 * length)
        assert headers.get("X-Truncated-Inputs") == ("2" if said else None)
        assert answer["data"][0]["embedding"] == pytest.approx(
            right["by_length"][str(length)], abs=1e-4
        )
        assert (peak_mib(stub) - before) * 2**20 < psutil.virtual_memory().total / 4
        assert stub.memory_info().rss < resident + 2**29
        if variables:
            assert length == 1024
        if engine == "torch":
            assert length == 8192
