"""OpenAI's transcription route: sound as people save it, prompts, languages and segments."""

import json
import re
import zlib
from functools import partial

import openai
import pytest
from openai.types.audio import TranscriptionVerbose

from support import run
from support.hub import CTC_MODEL, LONG_PROMPT, MODELS
from support.running import NETWORK, Runner

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(made):
    return made("speech_answers")


@pytest.fixture(scope="module")
def right(files):
    return json.loads((files / "answers.json").read_text())


@pytest.fixture(scope="module")
def clients(torch_env, tmp_path_factory):
    with Runner(torch_env, tmp_path_factory.mktemp("speech"), **NETWORK) as runner:
        runner.up(f"whisper=hf://{MODELS['whisper']}", f"ctc=hf://{CTC_MODEL}")
        yield runner.clients


@pytest.fixture
def transcribe(clients, files):
    def ask(name="plain.wav", model="whisper", **options):
        return clients.openai.audio.transcriptions.create(model=model, file=files / name, **options)

    return ask


def verbose(transcribe, *arguments, **options):
    """The client checks no field by itself, so this holds the answer to its type."""
    found = transcribe(*arguments, response_format="verbose_json", **options)
    return TranscriptionVerbose.model_validate(found.model_dump())


@pytest.mark.parametrize(
    ("name", "times"),
    [
        *(("padded.mp3", 1), ("tagged_at_end.mp3", 1), ("joined.mp3", 2), ("two_rates.mp3", 2)),
        *(("two_layouts.mp3", 2), ("two_rates.aac", 2), ("chained.ogg", 2)),
    ],
)
def test_all_of_a_joined_or_padded_file_is_heard(transcribe, name, times):
    found = transcribe(name, "ctc")
    assert found.text.count("THE WEATHER IS VERY NICE") == times
    assert found.usage.seconds == pytest.approx(times * (transcribe().usage.seconds + 1), abs=0.3)


def test_a_long_prompt_keeps_its_end(transcribe, right):
    assert right["prompt_tokens"] > 448
    assert transcribe(prompt=LONG_PROMPT).text == right["prompted"].strip() != transcribe().text
    for words in (190, 222, 223, 224):
        assert re.search("park.?$", transcribe(prompt=" ".join(["so"] * words)).text)


@pytest.mark.parametrize("language", ["en-US", "en_GB", "EN", "English", "auto"])
def test_a_language_as_clients_name_it(transcribe, language):
    found = verbose(transcribe, language=language)
    assert (found.language, found.text) == ("english", transcribe().text)


def test_only_a_model_that_can_translate_is_asked_to(clients, files):
    translate = partial(clients.openai.audio.translations.create, file=files / "plain.wav")
    assert "weather" in translate(model="whisper").text
    with pytest.raises(openai.BadRequestError, match="cannot be asked to translate"):
        translate(model="ctc")


@pytest.mark.parametrize("field", ["timestamp_granularities", "timestamp_granularities[]"])
@pytest.mark.parametrize("wanted", [["word"], ["segment"], ["word", "segment"]], ids="+".join)
def test_each_granularity_is_honoured(clients, files, field, wanted):
    form = ["model=whisper", f"file=@{files / 'plain.wav'}", "response_format=verbose_json"]
    form += [f"{field}={one}" for one in wanted]
    url = f"{clients.url}/v1/audio/transcriptions"
    found = json.loads(run("curl", "--fail", url, *(f"-F{one}" for one in form)).stdout)
    parts = {"word": "word", "segment": "text"}
    assert [one for one in parts if f"{one}s" in found] == wanted
    for one in wanted:
        assert " ".join(part[parts[one]].strip() for part in found[f"{one}s"]) == found["text"]


def test_times_cannot_be_had_in_plain_text(transcribe):
    with pytest.raises(openai.BadRequestError, match="Ask for verbose_json"):
        transcribe(response_format="text", timestamp_granularities=["word"])


@pytest.mark.parametrize("name", ["plain", "late"])
def test_a_segments_measures_are_the_models_own(transcribe, right, name):
    (segment,), expected = verbose(transcribe, f"{name}.wav").segments, right["measures"][name]
    assert (segment.seek, segment.temperature, segment.tokens) == (0, 0, expected["tokens"])
    assert segment.avg_logprob == pytest.approx(expected["avg_logprob"], abs=1e-3)
    assert segment.no_speech_prob == pytest.approx(expected["no_speech_prob"], rel=1e-2)
    raw = segment.text.strip().encode()
    assert segment.compression_ratio == pytest.approx(len(raw) / len(zlib.compress(raw)))


def test_silence_and_a_temperature_show_in_a_segment(transcribe):
    assert verbose(transcribe, "silence.wav").segments[0].no_speech_prob > 0.5
    assert verbose(transcribe, temperature=0.25).segments[0].temperature == 0.25


def test_each_window_of_long_speech_has_its_own_measures(transcribe, right):
    segments = verbose(transcribe, "long.wav").segments
    expected = [(chunk["text"], *chunk["timestamp"]) for chunk in right["long"]]
    assert [(one.text, one.start, one.end) for one in segments] == expected
    assert len({one.seek for one in segments}) == len({one.avg_logprob for one in segments}) > 2
    assert all(one.seek / 100 <= one.start <= one.seek / 100 + 30 for one in segments)
    assert min(one.avg_logprob for one in segments) > -1


def test_a_ctc_models_segments_are_its_words(transcribe, right):
    segments = verbose(transcribe, "long.wav", "ctc").segments
    expected = [(chunk["text"], *chunk["timestamp"]) for chunk in right["aligned"]]
    assert [(one.text, one.start, one.end) for one in segments] == expected
    assert all(-1 < one.avg_logprob < 0 and one.no_speech_prob < 0.5 for one in segments)
