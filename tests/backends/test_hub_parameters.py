"""The parameters in a Hub model's config that set its prompts and the length of its texts."""

import json
import re
import shutil

import numpy as np
import pytest

from support import write_tree
from support.commands import User
from support.hosts import Host
from support.hub import CONFIGURED_PROMPTS, CONFIGURED_TOKENS, DOCUMENTS, WITH_EMPTY
from support.makers import parameters
from support.running import Runner
from triton_runtime.repository.backends.transformers import tensors_of

CONFIGURED = {
    "max_input_tokens": CONFIGURED_TOKENS,
    "prompts": json.dumps(CONFIGURED_PROMPTS),
    "default_prompt_name": "topic",
}
ENGINES = ["onnx", "torch"]
PAIRS = {"query": "a b", "texts": DOCUMENTS}


def config(task, **given):
    """Return the text of a config for our backend."""
    lines = ['backend: "transformers" max_batch_size: 64']
    for side, tensors in tensors_of(task).items():
        lines += [
            f'{side} {{ name: "{name}" data_type: {rest} }}' for name, rest in tensors.items()
        ]
    return "\n".join([*lines, parameters(task=task, **given)])


def lay_out(home, version, task, **given):
    shutil.copytree(version, home / "1")
    return write_tree(home, {"config.pbtxt": config(task, **given)})


@pytest.fixture(scope="module")
def folders(made):
    return made("sentence_models")


@pytest.fixture(scope="module")
def right(folders):
    return json.loads((folders / "answers.json").read_text())


@pytest.fixture(scope="module")
def runner(triton_env, torch_env, folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("parameters")
    added, served = root / "added", root / "served"
    # Without PyTorch, a model's own graph is taken at once.
    for prefix, name in ((triton_env, "fresh_graph"), (torch_env, "ranker")):
        with Runner(prefix, root / name, TRITON_MODEL_REPOSITORY=added) as adding:
            adding.run("triton-runtime", "models", "add", name, folders / name, "--engine=onnx")
    lay_out(served / "plain", added / "fresh_graph/1", "embedding")
    lay_out(served / "embed_onnx", added / "fresh_graph/1", "embedding", **CONFIGURED)
    lay_out(served / "embed_torch", folders / "original", "embedding", **CONFIGURED)
    lay_out(served / "rank_onnx", added / "ranker/1", "reranking", **CONFIGURED)
    lay_out(served / "rank_torch", folders / "ranker", "reranking", **CONFIGURED)
    with Runner(torch_env, root / "host") as found:
        found.started = found.up(served, TRITON_MAX_INPUT_TOKENS=16)
        yield found


def embed(runner, model, **fields):
    embeddings = runner.clients.openai.embeddings
    reply = embeddings.create(model=model, input=WITH_EMPTY, extra_body=fields)
    return np.array([one.embedding for one in reply.data])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_embeddings_use_the_merged_prompts(runner, right, engine):
    name, expected = f"embed_{engine}", right["configured"]
    for ending, fields, answer in (
        *((ending, {}, ending) for ending in expected),
        ("", {"input_type": "document"}, ":document"),
        ("", {"prompt_name": "query"}, ":query"),
        (":query", {"prompt_name": "topic"}, ""),
    ):
        found = embed(runner, name + ending, **fields)
        np.testing.assert_allclose(found, expected[answer], atol=1e-4, err_msg=f"{ending} {fields}")
    asked = {"model": "plain", "input": "a", "prompt_name": "topic"}
    assert "there is no prompt 'topic'" in runner.clients.refusal("/v1/embeddings", asked)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_reranking_uses_the_merged_prompts(runner, right, engine):
    expected = right["configured_ranker"]
    assert expected["default"] != pytest.approx(expected["document"], abs=1e-4)
    for name, given in (
        ("default", {}),
        ("document", {"prompt_name": "document"}),
        ("document", {"prompt": CONFIGURED_PROMPTS["document"]}),
    ):
        for inputs in ({"inputs": PAIRS}, PAIRS):
            for placed in (
                given,
                {"parameters": given},
                given | {"parameters": dict.fromkeys(given)},
            ):
                found = runner.clients.ask(f"/models/rank_{engine}", inputs | placed)
                assert found == (200, pytest.approx(expected[name], abs=1e-4)), inputs | placed


@pytest.mark.slow
def test_fields_that_change_no_score_are_accepted(runner, right):
    of_tei = {"return_text": True, "raw_scores": False, "truncation_direction": "Right"}
    asked = PAIRS | of_tei | {"truncate": True, "model": "any", "user": "ada", "top_n": None}
    expected = pytest.approx(right["configured_ranker"]["default"], abs=1e-4)
    assert runner.clients.ask("/models/rank_onnx", asked) == (200, expected)


@pytest.mark.slow
def test_a_field_that_nothing_would_read_is_refused(runner):
    named = {"prompt_name": "document"}
    for model, body, cause in (
        ("rank_onnx", PAIRS | {"top_n": 1}, "no parameter 'top_n'"),
        ("rank_onnx", PAIRS | {"parameters": {"colour": 1}}, "no parameter 'colour'"),
        ("rank_onnx", PAIRS | {"parameters": ["a"]}, "parameters: it is not an object"),
        ("rank_onnx", PAIRS | {"generate_kwargs": 1}, "generate_kwargs: it is not an object"),
        ("rank_onnx", PAIRS | named | {"parameters": {"prompt_name": "topic"}}, "given twice"),
        ("rank_onnx", {"query": "a", "documents": ["b"]}, "texts: it is missing"),
        ("rank_onnx", {"inputs": PAIRS | named}, "'prompt_name' is not query or texts"),
        ("rank_onnx", {"inputs": [{"text": "a", "text_pair": "b"} | named]}, "is not text or"),
        ("plain", {"inputs": {"source_sentence": "a", "sentences": ["b"]} | named}, "is not"),
    ):
        assert cause in runner.clients.refusal(f"/models/{model}", body)
    for route in ("/v1/rerank", "/v2/rerank"):
        asked = {"model": "rank_onnx", "query": "a", "documents": ["b"]} | named
        assert "prompt_name: this server does not" in runner.clients.refusal(route, asked)


@pytest.mark.slow
def test_the_parameter_wins_over_the_variable_and_the_warning_names_the_cause(runner):
    said = re.findall(r"(\w+): it cuts texts at (\d+) tokens.*, as (.*) says", runner.started.log)
    names = [f"{task}_{engine}" for task in ("embed", "rank") for engine in ENGINES]
    expected = {(name, str(CONFIGURED_TOKENS), "its parameter max_input_tokens") for name in names}
    assert set(said) == {*expected, ("plain", "16", "TRITON_MAX_INPUT_TOKENS")}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["static", "left_padded"], ids=["no transformer", "own length"])
def test_a_limit_that_a_model_cannot_obey_is_refused(torch_env, folders, tmp_path, name):
    model = lay_out(tmp_path / name, folders / name, "embedding", max_input_tokens=8)
    with Runner(torch_env, tmp_path / "host") as own:
        assert "max_input_tokens has no effect on this model" in own.refused(model)


def test_the_backend_itself_refuses_a_limit_that_cannot_apply(triton_env, scratch):
    """A Triton that is started by hand has had no check before it."""
    cases = {
        "low": ("embedding", 7, "is 7. Use a whole number from 8"),
        "high": ("embedding", 2**31, f"is {2**31}. Use a whole number from 8"),
        "word": ("embedding", "many", "is 'many'"),
        "tagger": ("token-classification", 64, "has no effect on token-classification"),
    }
    with Host(triton_env, scratch) as host:
        for name, (task, tokens, _) in cases.items():
            files = {"config.pbtxt": config(task, max_input_tokens=tokens), "1/config.json": "{}"}
            write_tree(host.repository / name, files)
        places = (
            f"--model-repository={host.repository}",
            f"--backend-directory={triton_env}/backends",
        )
        only_http = (f"--http-port={host.ports[0]}", "--http-address=127.0.0.1")
        only_http += ("--allow-grpc=false", "--allow-metrics=false")
        said = host.run("tritonserver", *places, *only_http, status=1).stderr
    for name, (_, _, cause) in cases.items():
        assert re.search(f"failed to load '{name}'.*max_input_tokens {re.escape(cause)}", said), (
            said
        )


@pytest.mark.parametrize(
    ("task", "given", "error"),
    [
        ("embedding", CONFIGURED, None),
        ("embedding", {"default_prompt_name": "document"}, None),
        ("reranking", {"default_prompt_name": "own"}, None),
        ("text-classification", {"max_input_tokens": 8}, None),
        ("embedding", {"max_input_tokens": 7}, "from 8"),
        ("embedding", {"max_input_tokens": "1e3"}, "from 8"),
        ("embedding", {"max_input_tokens": 2**31}, "from 8"),
        ("embedding", {"prompts": ""}, "not a JSON object"),
        ("embedding", {"prompts": '["a"]'}, "not a JSON object"),
        ("embedding", {"prompts": '{"a": null}'}, "not a JSON object"),
        ("embedding", {"prompts": r'{"a": "\ud800"}'}, "not a JSON object"),
        ("embedding", {"default_prompt_name": "topic"}, "Use query or document or own"),
        ("reranking", {"default_prompt_name": "query"}, "Use own, or add"),
        ("text-classification", {"prompts": "{}"}, "no effect on text-classification"),
        ("text-classification", {"default_prompt_name": "own"}, "no effect on"),
        ("token-classification", {"max_input_tokens": 64}, "no effect on token-classification"),
    ],
)
def test_check_judges_the_parameters(tmp_path, task, given, error):
    files = {
        "m/config.pbtxt": config(task, **given),
        "m/1/config.json": "{}",
        "m/1/model.safetensors": "weights",
        "m/1/config_sentence_transformers.json": json.dumps({"prompts": {"own": "x "}}),
    }
    repository = write_tree(tmp_path / "models", files)
    # For another server, it is no error that this host lacks the backend.
    checking = ("check", repository, "--triton-version", "2.51.0")
    assert (error or "") in User(tmp_path).run(*checking, status=1 if error else 0).stdout
