"""Whatever a model's files say, it answers as sentence-transformers does, or it is refused."""

import json
import re
import shutil

import numpy as np
import pytest

from support import write_tree
from support.commands import contents
from support.hub import DOCUMENTS, QUERY, TEXTS, WITH_EMPTY
from support.remotes import Reply, listening
from support.running import Runner

pytestmark = pytest.mark.slow

ON_ONNX = ["roles", "no_pooler", "fresh_graph", "stale_graph"]
ON_TORCH = [
    *("roles_on_torch", "short", "templated", "bare_templated", "static", "router", "words"),
    *("convolved", "left_padded", "clip", "strict_router"),
]
RERANKERS = ["templated_ranker", "logit_ranker", "bare_logit_ranker", "parts_ranker"]
REFERENCE = "1/triton-reference-answers.json"


@pytest.fixture(scope="module")
def folders(made):
    return made("sentence_models")


@pytest.fixture(scope="module")
def right(folders):
    return json.loads((folders / "answers.json").read_text())


@pytest.fixture(scope="module")
def runner(torch_env, folders, tmp_path_factory):
    names = [*ON_ONNX, *ON_TORCH, *RERANKERS, "tagger", "nan_embedder", "nan_ranker", "nan_tagger"]
    with Runner(torch_env, tmp_path_factory.mktemp("sentence")) as found:
        found.started = found.up(*(folders / name for name in names))
        yield found


@pytest.fixture
def clients(runner):
    return runner.clients


def embed(clients, model, texts, **fields):
    reply = clients.openai.embeddings.create(model=model, input=texts, extra_body=fields)
    return np.array([one.embedding for one in reply.data])


def assert_embeds(clients, model, expected):
    """`expected` is by the ending of the model's name."""
    for ending, vectors in expected.items():
        found = embed(clients, model + ending, WITH_EMPTY[: len(vectors)])
        np.testing.assert_allclose(found, vectors, atol=1e-4, err_msg=model + ending)


def test_only_a_model_that_a_graph_reproduces_leaves_pytorch(runner):
    rows = re.findall(r"(?m)^  (\w+) +embedding +(ONNX Runtime|PyTorch) +CPU$", runner.started.log)
    on_onnx = dict.fromkeys([*ON_ONNX, "nan_embedder"], "ONNX Runtime")
    assert dict(rows) == on_onnx | dict.fromkeys(ON_TORCH, "PyTorch")
    assert "fresh_graph: its own ONNX file is kept" in runner.started.log
    assert "stale_graph: its own ONNX file is not used" in runner.started.log


@pytest.mark.parametrize("name", ON_ONNX + ON_TORCH)
def test_each_embeds_texts_queries_and_documents_as_its_library_does(clients, right, name):
    assert_embeds(clients, name, right[name])


@pytest.mark.parametrize("name", RERANKERS)
def test_each_reranks_as_its_library_does(clients, right, name):
    asked = {"query": QUERY, "texts": [*DOCUMENTS, ""]}
    assert clients.ask(f"/models/{name}", asked) == (200, pytest.approx(right[name], abs=1e-4))
    assert clients.truncated(f"/models/{name}", asked) == 1


@pytest.mark.parametrize("name", ["roles", "roles_on_torch"])
def test_input_type_chooses_the_prompt_and_the_length(clients, right, name):
    assert np.abs(np.subtract(right[name][":query"], right[name][":document"])).max() > 0.1
    for kinds, ending in ((("query", "search_query"), ":query"), (("passage",), ":document")):
        for kind in kinds:
            found = embed(clients, name, WITH_EMPTY, input_type=kind)
            np.testing.assert_allclose(found, right[name][ending], atol=1e-4)
    status, found = clients.ask(f"/models/{name}:query", {"inputs": TEXTS[0]})
    assert (status, found) == (200, pytest.approx(right[name][":query"][0], abs=1e-4))
    for fields, cause in (
        ({"model": name, "input_type": "poem"}, "input_type must be one of"),
        ({"model": f"{name}:query", "input_type": "document"}, "Give only one"),
        ({"model": f"{name}:query", "input": [2, 5, 3]}, "cannot be added to token ids"),
    ):
        assert cause in clients.refusal("/v1/embeddings", {"input": "a"} | fields)


@pytest.mark.parametrize(
    ("name", "limit"), [("roles", 128), ("roles_on_torch", 128), ("short", 8), ("router", 128)]
)
def test_a_text_counts_as_cut_only_past_the_limit(clients, name, limit):
    fits, over = ("a " * (limit - special) for special in (2, 1))
    asked = {"model": name, "input": [fits, over, "b", over * 999]}
    assert clients.truncated("/v1/embeddings", asked) == 2
    said = clients.refusal("/v1/embeddings", asked | {"truncate": False})
    assert f"text 1 is over this model's limit of {limit} tokens" in said
    assert clients.truncated("/v1/embeddings", asked | {"input": fits, "truncate": False}) == 0


@pytest.mark.parametrize("name", ["roles", "roles_on_torch"])
def test_either_end_can_be_cut(clients, name):
    start, end = "a b c " * 42, "x y z " * 42
    for side, kept in (("Right", start), ("Left", end), (None, start)):
        found = embed(clients, name, start + "k " * 9000 + end, truncation_direction=side)
        np.testing.assert_allclose(found, embed(clients, name, kept), atol=1e-4)


@pytest.mark.parametrize("name", ["roles", "roles_on_torch"])
def test_token_ids_run_on_either_engine(clients, name):
    expected = embed(clients, name, ["a b", "a"])
    np.testing.assert_allclose(embed(clients, name, [[2, 5, 6, 3], [2, 5, 3]]), expected, atol=1e-4)
    found = embed(clients, name, [[5, 6], [5]], own_tokens=True)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["roles_on_torch", "left_padded", "static", "templated"])
def test_other_token_ids_are_refused(clients, name):
    said = clients.refusal("/v1/embeddings", {"model": name, "input": [[5, 6]]})
    assert "check_embedding_ctx_length=False" in said


def test_dimensions_gives_length_one_from_a_model_that_does_not_normalise(clients, right):
    whole = np.array(right["roles"][""][0])
    assert np.linalg.norm(whole) > 2
    for size in (8, len(whole)):
        (found,) = embed(clients, "roles", TEXTS[0], dimensions=size)
        np.testing.assert_allclose(found, whole[:size] / np.linalg.norm(whole[:size]), atol=1e-4)


def test_a_text_that_names_an_image_is_only_text(clients):
    with listening(lambda _: Reply(404)) as server:
        assert embed(clients, "clip", [f"{server.url}/a.png", "data:image/png;base64,"]).any()
        assert server.requests == []
    # As images, the template would leave both out, and they would get one score.
    asked = {"query": "a", "texts": ["http://localhost/a.png", "http://localhost/b.png"]}
    first, second = clients.ask("/models/parts_ranker", asked)[1]
    assert first != second


def test_a_router_with_no_default_asks_for_input_type(clients):
    said = clients.refusal("/v1/embeddings", {"model": "strict_router", "input": "a"})
    assert "Set input_type to query or document" in said


def test_two_texts_for_a_tagger_that_has_no_padding_token(clients, right):
    expected = [
        [one | {"score": pytest.approx(one["score"], abs=1e-4)} for one in entities]
        for entities in right["tagger"]
    ]
    texts = ["Ada lives in Leeds", "Hello"]
    assert clients.ask("/models/tagger", {"inputs": [*texts, ""]}) == (200, [*expected, []])
    long = "Ada lives in Leeds, 東京. " * 20
    _, found = clients.ask("/models/tagger", {"inputs": long})
    words = {word for one in found for word in re.findall("[A-Za-z]+", one["word"])}
    assert (words, found[-1]["end"]) == ({"Ada", "lives", "in", "Leeds"}, len(long))


@pytest.mark.parametrize(
    ("name", "route", "body"),
    [
        ("nan_embedder", "/v1/embeddings", lambda text: {"model": "nan_embedder", "input": text}),
        ("nan_ranker", "/v2/rerank", lambda text: {"model": "nan_ranker", "documents": [text]}),
        ("nan_tagger", "/models/nan_tagger", lambda text: {"inputs": text}),
    ],
    ids=["embedding", "score", "pipeline"],
)
def test_nan_is_an_error_that_names_the_model(clients, name, route, body):
    query = {"query": "a"} if "rerank" in route else {}
    assert f"{name} gave NaN or infinity" in clients.refusal(route, body("a 7") | query, 500)
    assert clients.ask(route, body("a 6") | query)[0] == 200


def test_the_librarys_answers_are_stored_with_the_model(runner):
    (file,) = runner.root.glob(f".local/share/triton-runtime/run/roles-*/roles/{REFERENCE}")
    reference = json.loads(file.read_text())
    assert (reference["format"], reference["library"][:22]) == (1, "sentence-transformers ")
    assert [case["limit"] for case in reference["cases"]] == [128, 12, 30]
    for case in reference["cases"]:
        texts = case["inputs"]["text"]
        assert (max(case["tokens"]), "東京" in "".join(texts)) == (case["limit"], True)
        found = embed(runner.clients, "roles", texts, **case["options"])
        np.testing.assert_allclose(found, case["answers"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "weight"),
    [
        ("hollow", [], "intermediate.dense"),
        ("hollow", ["--engine", "torch"], "intermediate.dense"),
        ("headless_ranker", [], "classifier.weight"),
        ("headless_tagger", [], "classifier.weight"),
    ],
)
def test_a_checkpoint_that_lacks_weights_is_refused(
    torch_env, folders, tmp_path, name, options, weight
):
    with Runner(torch_env, tmp_path) as own:
        said = own.refused(folders / name, *options)
    assert re.search(f"lacks the weights .*{weight}", said), said


def test_a_model_that_stays_on_pytorch_is_added_with_its_answers(torch_env, folders, tmp_path):
    with Runner(torch_env, tmp_path, TRITON_MODEL_REPOSITORY=tmp_path / "models") as own:
        for name in ("router", "logit_ranker", "tagger"):
            own.run("triton-runtime", "models", "add", name, folders / name)
            cases = json.loads((own.repository / name / REFERENCE).read_text())["cases"]
            assert all(case["answers"] for case in cases)
        said = own.run(
            "triton-runtime", "models", "add", "m", folders / "headless_tagger", status=1
        ).stderr
        assert ("lacks the weights" in said, (own.repository / "m").exists()) == (True, False)


def test_a_graph_is_served_if_its_library_does_not_know_the_architecture(
    torch_env, folders, right, tmp_path
):
    config = shutil.copytree(folders / "fresh_graph", tmp_path / "novel") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "novel"}))
    with Runner(torch_env, tmp_path) as own:
        assert "kept with no reference answers" in own.up(config.parent).log
        assert_embeds(own.clients, "novel", right["original"])


def test_without_pytorch_a_copy_gets_its_pooling_or_is_refused(
    triton_env, folders, right, hub, tmp_path
):
    card = {"README.md": "---\nbase_model:\n- org/original\n---\n"}
    hub.push(contents(folders / "original"), repo="org/original")
    hub.push(contents(folders / "copy") | card, repo="org/copy")
    hub.push(contents(folders / "pooled_copy") | card, repo="org/pooled")
    local = write_tree(shutil.copytree(folders / "copy", tmp_path / "local"), card)
    with Runner(triton_env, tmp_path / "host", HF_ENDPOINT=hub.server.url) as own:
        assert "Give --pooling" in own.refused(folders / "copy")
        sources = ["hf://org/copy", "hf://org/pooled", local, folders / "fresh_graph"]
        started = own.up(*sources, folders / "pooled_copy")
        for name in ("copy", "pooled", "local", "fresh_graph"):
            assert_embeds(own.clients, name, right["original"])
        assert_embeds(own.clients, "pooled_copy", {"": right["original"][""]})
        assert "warning" not in started.log
        started.end()
        own.up(folders / "copy", "--pooling", "cls")
        assert_embeds(own.clients, "copy", {"": right["first_token"]})
