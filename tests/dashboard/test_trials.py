"""The dashboard of `run`, and each form of "Try it" beside the command that it shows."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from support import SAMPLES, python_model, wait_for
from support.hub import MODELS
from support.llms import llm
from support.running import NETWORK, Runner

pytestmark = pytest.mark.slow

AWKWARD = """it's <b>"bold"</b> $HOME `id` \\ 日本"""
SPOKEN = "the weather is very nice today"


@pytest.fixture(scope="module")
def runner(torch_env, made, tmp_path_factory):
    from_hub = (f"{name}=hf://{MODELS[name]}" for name in ("ranker", "whisper"))
    tiny = ("zero-shot-image-classification", "object-detection", "text-to-audio", "fill-mask")
    with Runner(torch_env, tmp_path_factory.mktemp("trials"), **NETWORK) as found:
        found.started = found.up("minilm", *from_hub, *(made("tiny_hub_models") / n for n in tiny))
        yield found


@pytest.fixture
def tab(runner, visit):
    (url,) = re.findall(r"The dashboard is at (\S+)", runner.started.log)
    return visit(url)


def scores(tab):
    rows = tab.part("answer").locator("li").all_inner_texts()
    return {text: float(score) for text, _, score in (row.rpartition("\n") for row in rows)}


def test_run_shows_its_memory_and_models_and_has_no_profiles(tab, runner):
    expect(tab.gauge("Triton")).to_contain_text("whisper")
    expect(tab.row("ranker")).to_contain_text(re.compile(r"reranking\s+Triton\s+ready"))
    expect(tab.page.get_by_role("heading", name="Profiles")).to_be_hidden()
    (sha256,) = (one["sha256"] for one in runner.status()["models"] if one["name"] == "ranker")
    expect(tab.row("ranker").locator("code")).to_have_text(sha256[:12])
    for _ in range(10):
        runner.clients.cohere.rerank(model="ranker", query="a", documents=["b"])
    expect(tab.row("ranker").locator("[data-part=rate]")).to_have_text(re.compile(r"[1-2]\.\d"))
    expect(tab.row("ranker").locator("[data-part=rate]")).to_have_text("0.0")


def test_similarity_and_reranking(tab, runner):
    tab.open_trial("minilm")
    tab.trial.get_by_label("Sentence").fill(AWKWARD)
    tab.trial.get_by_label("Compare it").fill(f"Cats sleep.\n\n{AWKWARD}\n")
    tab.send()
    by_curl = json.loads(tab.by_curl(runner.root))
    assert list(scores(tab).items()) == [(AWKWARD, 1), ("Cats sleep.", round(by_curl[0], 3))]

    tab.open_trial("ranker")
    tab.send()
    results = json.loads(tab.by_curl(runner.root))["results"]
    assert scores(tab) == {
        one["document"]["text"]: round(one["relevance_score"], 3) for one in results
    }
    assert next(iter(scores(tab))) == "Paris is in France."
    tab.picture("reranking")


def test_uploads(tab, runner):
    sound = shutil.copy(SAMPLES / "speech.ogg", runner.root / 'it\'s "a", b;c.ogg')
    tab.open_trial("whisper")
    tab.trial.get_by_label("Choose the audio file").set_input_files(sound)
    assert SPOKEN in tab.send().lower()
    assert SPOKEN in tab.by_curl(runner.root).lower()

    tab.page.screenshot(path=(picture := runner.root / "a picture's.png"))
    tab.open_trial("object-detection")
    tab.trial.get_by_label("Choose the image file").set_input_files(picture)
    assert json.loads(tab.send()) == json.loads(tab.by_curl(runner.root))

    tab.open_trial("zero-shot-image-classification")
    tab.trial.get_by_label("Choose the image file").set_input_files(picture)
    tab.trial.get_by_label("Parameters").fill(json.dumps({"candidate_labels": ["a", AWKWARD]}))
    tab.send()
    assert scores(tab) == {
        one["label"]: round(one["score"], 3) for one in json.loads(tab.by_curl(runner.root))
    }
    assert AWKWARD in scores(tab)
    tab.picture("image")

    picture.write_text("no picture")
    tab.trial.get_by_label("Choose the image file").set_input_files(picture)
    tab.button("Send").click()
    expect(tab.part("problem")).to_contain_text("image")


def test_a_filled_in_request_for_anything_else(tab, runner):
    for model in ("fill-mask", "minilm_tokenize"):
        tab.open_trial(model)
        assert json.loads(tab.send()) == json.loads(tab.by_curl(runner.root))
    tab.open_trial("text-to-audio")
    tab.trial.get_by_label("Request").fill('{"inputs": "aaa"}')
    tab.send()
    expect(tab.part("answer").locator("audio")).to_have_js_property("readyState", 4)


def test_chat_streams_remembers_and_stops(director, visit):
    sequence = python_model("sequence", "x + 3")
    sequence["sequence/config.pbtxt"] += "sequence_batching {}"
    profiles = {"p": {"a": ["talker", "sequence"]}}
    director.describe({"a": []}, profiles, llm("talker", max_model_len=999), sequence).up()
    director.change("load", "p")
    tab = visit(director.client.url("/"))
    tab.open_trial("sequence")
    assert '"data": [3]' in tab.send()

    tab.open_trial("talker")
    message, said = tab.trial.get_by_label("Message"), tab.trial.locator(".said")
    message.fill("count")
    # From inside the page, since on a busy host the answer could end before a click arrived.
    tab.part("answer").evaluate("""(answer) => new MutationObserver((_, observer) => {
        if (answer.innerText.split(" ").length < 5) return;
        observer.disconnect();
        const stop = document.querySelector("[data-part=stop]");
        stop.focus(), stop.click();
    }).observe(answer, {subtree: true, childList: true})""")
    tab.page.keyboard.press("Control+Enter")
    expect(tab.button("Send")).to_be_focused()
    assert 4 <= len(said.nth(1).inner_text().split()) < 150
    wait_for(lambda: director.notes("cancelled"))
    message.fill(f"say({AWKWARD})")
    assert '"role":"assistant"' in tab.part("curl").inner_text()
    assert "[DONE]" in tab.by_curl(director.root)
    tab.send()
    assert (said.nth(3).inner_text(), tab.trial.locator("b").count()) == (AWKWARD, 0)
    tab.picture("chat")
