"""The Hub's models through `run` and each route's real client, beside their own libraries."""

import base64
import json
import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import tritonclient.http as triton

from support import run, user_environment
from support.fronts import Gateway
from support.hub import DOCUMENTS, LONG_REPORT, MODELS, NAMES, QUERY, TEXTS
from support.remotes import Reply, listening
from support.running import NETWORK, Runner
from triton_runtime.client.tensors import cosine

pytestmark = pytest.mark.slow

SPOKEN = "the weather is very nice today and we are going to the park"


@pytest.fixture(scope="module")
def files(made):
    return made("hub_answers")


@pytest.fixture(scope="module")
def right(files):
    return json.loads((files / "answers.json").read_text())


@pytest.fixture(scope="module")
def runner(torch_env, tmp_path_factory):
    with Runner(torch_env, tmp_path_factory.mktemp("hub"), **NETWORK) as found:
        found.started = found.up(*(f"{name}=hf://{repo}" for name, repo in MODELS.items()))
        yield found


@pytest.fixture
def clients(runner):
    return runner.clients


def words(text):
    return " ".join(re.findall("[a-z]+", text.lower()))


def assert_labelled_alike(found, expected):
    assert [one["label"] for one in found] == [one["label"] for one in expected]
    assert [one["score"] for one in found] == pytest.approx(
        [o["score"] for o in expected], abs=1e-3
    )


def test_each_task_is_told_from_its_files(runner):
    rows = re.findall(r"(?m)^  (\w+) +(\S+) +(ONNX Runtime|PyTorch) +CPU$", runner.started.log)
    assert {name: tuple(rest) for name, *rest in rows} == {
        **dict.fromkeys(("minilm", "xenova", "e5"), ("embedding", "ONNX Runtime")),
        "ranker": ("reranking", "ONNX Runtime"),
        "sentiment": ("text-classification", "ONNX Runtime"),
        "names": ("token-classification", "PyTorch"),
        "resnet": ("image-classification", "PyTorch"),
        "whisper": ("automatic-speech-recognition", "PyTorch"),
    }
    assert runner.clients.tasks() == {name: task for name, task, _ in rows}


def test_each_printed_request_can_be_pasted(runner):
    lines = re.findall(r"(?m)^  (curl .*)", runner.started.log)
    assert len(lines) == len(MODELS)
    for line in lines:
        json.loads(run("bash", "-c", f"{line} --fail", env=user_environment(runner.root)).stdout)


def sigmoid(logits):
    return (1 / (1 + np.exp(-np.array(logits)))).tolist()


@pytest.mark.parametrize(("name", "source"), [("minilm",) * 2, ("e5",) * 2, ("xenova", "minilm")])
def test_embeddings_agree_with_sentence_transformers(clients, right, name, source):
    """The last has no modules.json, and gets those of the model that it is a copy of."""
    vectors, ids = right[source]["vectors"], right[source]["ids"]
    bare = [row[1:-1] for row in ids]
    for model, given in ((name, TEXTS), (MODELS[name], ids), (name, bare)):
        flag = {"own_tokens": True} if given is bare else {}
        reply = clients.openai.embeddings.create(model=model, input=given, extra_body=flag)
        found = [one.embedding for one in reply.data]
        assert min(map(cosine, found, vectors)) >= 0.9999
        np.testing.assert_allclose(found, vectors, atol=1e-4)
        assert reply.usage.prompt_tokens == sum(map(len, ids))
    reply = clients.openai.embeddings.create(model=name, input=["a", ""])
    np.testing.assert_allclose(reply.data[1].embedding, right[source]["empty"], atol=1e-4)
    hub = clients.hugging_face(MODELS[name])
    np.testing.assert_allclose(hub.feature_extraction(TEXTS[0]), vectors[0], atol=1e-4)
    similar = [cosine(vectors[0], other) for other in vectors[1:]]
    assert hub.sentence_similarity(TEXTS[0], TEXTS[1:]) == pytest.approx(similar, abs=1e-3)


@pytest.mark.parametrize("ids", [[15339, 1917], [101, 1917], [15339, 102], [[101, 102], [99999]]])
def test_token_ids_that_may_be_openais_are_refused(clients, ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        clients.openai.embeddings.create(model="minilm", input=ids)


def test_a_cut_text_shows_in_a_header_and_a_metric_or_is_refused(runner, clients):
    def counted(model):
        gateway = Gateway(runner, runner.started, clients.port)
        return gateway.metric("triton_gateway_truncated_inputs_total", model=model)

    pair = {"query": QUERY, "texts": DOCUMENTS}
    for model, route, body in (
        ("minilm", "/v1/embeddings", {"model": "minilm", "input": TEXTS}),
        ("minilm", "/models/minilm", {"inputs": TEXTS}),
        ("ranker", "/v2/rerank", {"query": QUERY, "documents": DOCUMENTS}),
        ("ranker", "/models/ranker", pair),
        ("ranker", "/models/ranker", {"inputs": pair}),
    ):
        before = counted(model)
        assert (clients.truncated(route, body), counted(model) - before) == (1, 1)
        assert "is over this model's limit" in clients.refusal(route, body | {"truncate": False})
    assert clients.truncated("/v1/embeddings", {"model": "minilm", "input": TEXTS[:-1]}) == 0
    hub, text = clients.hugging_face("minilm"), TEXTS[-1] + TEXTS[1] * 50
    ends = (hub.feature_extraction(text, truncation_direction=side) for side in ("left", "right"))
    assert cosine(*ends) < 0.5


def test_a_shortened_vector_keeps_its_length(clients, right):
    (found,) = clients.openai.embeddings.create(model="minilm", input=TEXTS[0], dimensions=64).data
    assert cosine(found.embedding, right["minilm"]["vectors"][0][:64]) >= 0.9999
    assert np.linalg.norm(found.embedding) == pytest.approx(1)


def test_kserve_takes_text_and_gives_binary_tensors(clients, right):
    text = triton.InferInput("text", [len(TEXTS), 1], "BYTES")
    text.set_data_from_numpy(np.array([[one.encode()] for one in TEXTS], object))
    with triton.InferenceServerClient(f"127.0.0.1:{clients.port}") as client:
        found = client.infer("minilm", [text]).as_numpy("embedding")
    np.testing.assert_allclose(found, right["minilm"]["vectors"], atol=1e-4)


def test_reranking_agrees_with_cross_encoder(clients, right):
    best = sorted(range(len(DOCUMENTS)), key=lambda index: -right["ranker"][index])
    asked = {"model": MODELS["ranker"], "query": QUERY}
    for reply in (
        clients.cohere.rerank(**asked, documents=DOCUMENTS),
        clients.cohere.rerank(query=QUERY, documents=[{"text": one} for one in DOCUMENTS]),
        clients.cohere_v2.rerank(**asked, documents=DOCUMENTS),
    ):
        assert [one.index for one in reply.results] == best
        scores = [one.relevance_score for one in reply.results]
        assert scores == pytest.approx(sigmoid([right["ranker"][i] for i in best]), rel=1e-3)
    reply = clients.cohere.rerank(**asked, documents=DOCUMENTS, top_n=1, return_documents=True)
    assert [one.document.text for one in reply.results] == [DOCUMENTS[1]]


def test_other_routes_keep_a_rerankers_own_score(clients, right):
    assert min(right["ranker"]) < -10
    _, found = clients.ask("/models/ranker", {"query": QUERY, "texts": [*DOCUMENTS, ""]})
    assert found == pytest.approx([*right["ranker"], right["empty_document"]], abs=1e-3)
    pair = {"query": QUERY, "document": DOCUMENTS[0]}
    inputs = [{"name": n, "datatype": "BYTES", "shape": [1, 1], "data": [pair[n]]} for n in pair]
    _, found = clients.ask("/v2/models/ranker/infer", {"inputs": inputs})
    (score,) = (one["data"] for one in found["outputs"] if one["name"] == "score")
    assert score == pytest.approx(right["ranker"][:1], abs=1e-3)


def test_coheres_limits_on_a_document(clients, right):
    def score(client, document, **limits):
        reply = client.rerank(model="ranker", query=QUERY, documents=[document], **limits)
        return reply.results[0].relevance_score

    found = score(clients.cohere_v2, DOCUMENTS[1], max_tokens_per_doc=4)
    assert found == pytest.approx(sigmoid(right["four_tokens"]), rel=1e-3)
    whole = score(clients.cohere_v2, DOCUMENTS[1], max_tokens_per_doc=4096)
    assert whole == pytest.approx(sigmoid(right["ranker"][1]), rel=1e-3)
    # A chunk has 501 tokens beside this query, so the third is the answer alone.
    late = "cat " * 1002 + DOCUMENTS[1]
    scores = [score(clients.cohere, late, max_chunks_per_doc=most) for most in (1, 2, 10)]
    assert (max(scores[:2]) < 0.01, scores[2]) == (True, pytest.approx(whole))
    asked = {"query": QUERY, "documents": [late]}
    cut = [clients.truncated("/v1/rerank", asked | {"max_chunks_per_doc": n}) for n in (2, 3)]
    assert cut == [1, 0]


def test_a_long_text_is_classified_only_if_it_may_be_cut(clients, right):
    assert "limit of 512 tokens" in clients.refusal("/models/sentiment", {"inputs": TEXTS[-1]})
    for flag in ("truncate", "truncation"):
        asked = {"inputs": TEXTS[-1], "parameters": {flag: True}}
        assert_labelled_alike(clients.ask("/models/sentiment", asked)[1][0], right["sentiment"][-1])
        assert clients.truncated("/models/sentiment", asked) == 1
    parameters = {"truncate": True, "truncation_direction": "left"}
    asked = {"inputs": TEXTS[-1] + TEXTS[1] * 70, "parameters": parameters}
    assert_labelled_alike(clients.ask("/models/sentiment", asked)[1][0], right["sentiment_of_end"])


def test_classes_agree_with_the_pipeline(clients, right):
    hub = clients.hugging_face("sentiment")
    for text, expected in zip(TEXTS[:-1], right["sentiment"][:-1], strict=True):
        assert_labelled_alike(hub.text_classification(text), expected)
    assert_labelled_alike(hub.text_classification(TEXTS[1], top_k=1), right["sentiment"][1][:1])


def assert_same_entities(found, expected):
    def nearly(entity):
        return entity | {"score": pytest.approx(entity["score"], abs=1e-3)}

    assert [{key: one[key] for key in expected[0]} for one in found] == list(map(nearly, expected))


def test_entities_agree_with_the_pipeline_alone_and_in_a_batch(clients, right):
    texts = [*TEXTS[:-1], NAMES]
    alone = map(clients.hugging_face("names").token_classification, texts)
    _, together = clients.ask("/models/names", {"inputs": texts})
    for text, found, expected in zip(
        texts * 2, [*alone, *together], right["names"] * 2, strict=True
    ):
        spelt = [one | {"word": text[one["start"] : one["end"]]} for one in expected]
        assert_same_entities(found, spelt)
    assert [one["word"] for one in together[-1]] == ["Elon Musk", "Satya Nadella", "Zurich"]


def test_a_named_strategy_gives_the_pipelines_own_pieces(clients, right):
    found = clients.hugging_face("names").token_classification(NAMES, aggregation_strategy="simple")
    assert_same_entities(found, right["pieces"])


def test_entities_are_spelt_as_in_the_input(clients):
    text = "Jean-Luc O'Brien flew to São  Paulo."
    _, found = clients.ask("/models/names", {"inputs": text})
    assert [one["word"] for one in found] == ["Jean-Luc O'Brien", "São  Paulo"]


def test_entities_are_found_in_all_of_a_long_text(clients, right):
    _, found = clients.ask("/models/names", {"inputs": LONG_REPORT})
    assert [one["word"] for one in found] == ["Ada Lovelace", "London", "Angela Merkel", "Berlin"]
    assert_same_entities(found, right["report"])
    for strategy in ("none", "simple", "max"):
        asked = {"inputs": LONG_REPORT, "parameters": {"aggregation_strategy": strategy}}
        assert clients.ask("/models/names", asked)[1][-1]["word"] == "Berlin"
    # Windows begin and end inside many of these names.
    _, found = clients.ask("/models/names", {"inputs": f"{NAMES} " * 200})
    words = " ".join(one["word"] for one in found).split()
    assert words == ["Elon", "Musk", "Satya", "Nadella", "Zurich"] * 200


def test_transparent_and_deep_images_are_seen_as_a_viewer_shows_them(clients, right, files):
    assert "clock" in right["disguised"]["ink.png"][0]["label"]
    for name, expected in right["disguised"].items():
        found = clients.hugging_face("resnet").image_classification(files / name)
        assert_labelled_alike(found, expected)


def test_images_agree_with_the_pipeline_however_they_were_saved(clients, right, files):
    hub, pictures = clients.hugging_face("resnet"), right["resnet"]
    with ThreadPoolExecutor(len(pictures)) as pool:
        together = list(pool.map(hub.image_classification, (files / name for name in pictures)))
    for found, expected in zip(together, pictures.values(), strict=True):
        assert_labelled_alike(found, expected)
    found = hub.image_classification((files / "rotated.jpg").read_bytes(), top_k=2)
    assert_labelled_alike(found, pictures["rotated.jpg"][:2])


@pytest.mark.parametrize(
    "name", ["plain.wav", "studio.flac", "phone.wav", "song.mp3", "note.ogg", "memo.m4a"]
)
def test_speech_in_any_format_and_at_any_rate(clients, right, files, name):
    found = clients.openai.audio.transcriptions.create(model="whisper", file=files / name)
    assert words(found.text) == words(right["whisper"]["short"]["text"]) == SPOKEN


def test_speech_longer_than_whispers_window(clients, right, files):
    expected, file = right["whisper"]["long"], files / "long.wav"
    assert (
        clients.hugging_face("whisper").automatic_speech_recognition(file).text == expected["text"]
    )
    create = clients.openai.audio.transcriptions.create
    found = create(model=MODELS["whisper"], file=file, response_format="verbose_json")
    assert (found.text, found.language) == (expected["text"].strip(), "english")
    assert [one.start for one in found.segments] == [c["timestamp"][0] for c in expected["chunks"]]
    assert 30 < found.segments[-1].start < found.duration


def test_each_form_of_a_transcript(clients, files):
    def transcript(**options):
        asked = {"model": "whisper", "file": files / "plain.wav", "language": "en", **options}
        return clients.openai.audio.transcriptions.create(**asked)

    assert words(transcript(response_format="text", prompt="A chat about parks.")) == SPOKEN
    assert re.match(r"1\n00:00:00,000 --> 00:00:0\d,\d{3}\nThe", transcript(response_format="srt"))
    assert transcript(response_format="vtt").startswith("WEBVTT\n\n00:00:00.000 --> ")
    timed = transcript(response_format="verbose_json", timestamp_granularities=["word"])
    assert words(" ".join(one.word for one in timed.words)) == SPOKEN


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(b""), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def bad_requests(files):
    """Each with the words that its refusal must have."""

    def embedding(given, **more):
        return "/v1/embeddings", {"model": "minilm", "input": given, **more}

    def hub(model, inputs, **parameters):
        return f"/models/{model}", {"inputs": inputs, "parameters": parameters}

    picture, sound = (files / "plain.jpg").read_bytes(), (files / "plain.wav").read_bytes()
    spoken = base64.b64encode(sound).decode()
    return [
        (*embedding([[101, 102], []]), "item 1 is empty"),
        (*embedding(["a"] * 2049), "from 1 to 2048"),
        (*embedding([[101, 10**6, 102]]), "no token 1000000"),
        (*embedding([[101, "a"]]), "other than numbers"),
        (*embedding("a", dimensions=385), "only 384"),
        (*embedding("a", prompt_name="nope"), "no prompt 'nope'"),
        (*embedding("a", model="sentiment"), "is for text-classification"),
        ("/v1/rerank", {"model": "minilm", "query": "a", "documents": ["b"]}, "is for embedding"),
        ("/v1/rerank", {"query": "a", "documents": [{"title": "b"}]}, "no text in 'text'"),
        (*embedding("a", truncation_direction="up"), "must be left or right"),
        (*hub("sentiment:query", "a"), "is for embedding models"),
        (*hub("sentiment", "a", top_k=0), "top_k must be"),
        (*hub("names", "a", aggregation_strategy="nope"), "refuses it"),
        (*hub("names", "a", num_workers=64), "no parameter 'num_workers'"),
        (*hub("whisper", spoken, generate_kwargs={"custom_generate": "a/b"}), "no parameter"),
        (*hub("whisper", spoken, language="elvish"), "elvish"),
        ("/models/resnet", picture[: len(picture) // 2], "the image is broken"),
        ("/models/resnet", sound, "the image is not"),
        ("/models/resnet", b"", "the image is not"),
        ("/models/resnet", png_claiming(20000, 20000), "over the limit of 50,000,000"),
        ("/models/resnet", png_claiming(1, 60000), "Crop it"),
        ("/models/whisper", picture, "the audio is not"),
        ("/models/whisper", sound[:44], "the audio is"),
        ("/models/whisper", (files / "hours.flac").read_bytes(), "over the limit of 3600 s"),
        ("/v1/audio/transcriptions", {"model": "whisper"}, "file: it is missing"),
    ]


def test_a_bad_request_is_told_why_and_fails_no_other(clients, right, files):
    good = [
        ("/models/minilm", {"inputs": TEXTS[:4]}),
        ("/models/names", {"inputs": TEXTS[3]}),
        ("/models/resnet", (files / "plain.jpg").read_bytes()),
    ]
    with ThreadPoolExecutor(32) as pool:
        answers, refusals = [], []
        for route, body, cause in bad_requests(files):
            answers += [pool.submit(clients.ask, *request) for request in good]
            refusals.append((pool.submit(clients.refusal, route, body), cause))
    assert [(said.result(), cause) for said, cause in refusals if cause not in said.result()] == []
    assert {answer.result()[0] for answer in answers} == {200}
    for answer in answers[2::3]:
        assert_labelled_alike(answer.result()[1], right["resnet"]["plain.jpg"])


def test_a_body_is_never_opened_as_a_path_or_a_url(clients, files):
    with listening(lambda _: Reply(200, (files / "plain.jpg").read_bytes())) as server:
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{server.url}/a.ts\n"
        joined = f"ffconcat version 1.0\nfile {files / 'plain.wav'}\n"
        for model, file in (("resnet", "plain.jpg"), ("whisper", "plain.wav")):
            for text in (f"{server.url}/{file}", str(files / file), playlist, joined):
                for body in (text.encode(), {"inputs": text}):
                    assert "is never opened" in clients.refusal(f"/models/{model}", body)
        assert server.requests == []


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_a_lower_precision_says_how_well_it_agrees(torch_env, tmp_path, right, precision):
    arguments = (f"m=hf://{MODELS['xenova' if precision == 'int8' else 'minilm']}", "--precision")
    with Runner(torch_env, tmp_path, **NETWORK) as own:
        if precision == "bf16" and "_bf16" not in Path("/proc/cpuinfo").read_text():
            assert "bf16 is no faster" in own.refused(*arguments, precision)
            return
        said = own.up(*arguments, precision).log
        _, vectors = own.clients.ask("/models/m", {"inputs": TEXTS[:-1]})
    assert 0.9 < float(re.search(r"precision the least cosine is ([\d.]*\d)", said)[1]) < 1
    assert f", {precision}  CPU" in said
    assert 0.9 < min(map(cosine, vectors, right["minilm"]["vectors"])) < 0.999999


def test_an_exported_model_needs_no_pytorch_and_is_exported_once(runner, triton_env, right):
    """Under another name, in another repository, and on a host with the small backend."""
    shared = {"TRITON_MODEL_REPOSITORY": runner.repository, "HOME": runner.root}
    command = (triton_env / "bin/triton-runtime", "models", "add", "m", f"hf://{MODELS['e5']}")
    runner.run("triton-runtime", "models", "gc")
    assert "fetching" not in run(*command, env=runner.environment(**shared)).stderr
    assert not list(runner.repository.glob("m/1/*.safetensors"))
    with Runner(triton_env, runner.root / "small") as small:
        small.up(runner.repository)
        _, vectors = small.clients.ask("/models/m", {"inputs": TEXTS})
    np.testing.assert_allclose(vectors, right["e5"]["vectors"], atol=1e-4)
