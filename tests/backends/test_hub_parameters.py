"""The parameters in a Hub model's config that set its prompts and the length of its texts."""

import json
import re
import shutil

import numpy as np
import pytest

from support import write_tree
from support.commands import User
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
    for name, given in (("default", {}), ("document", {"prompt_name": "document"})):
        asked = {"inputs": {"query": "a b", "texts": DOCUMENTS}, "parameters": given}
        found = runner.clients.ask(f"/models/rank_{engine}", asked)
        assert found == (200, pytest.approx(expected[name], abs=1e-4))


@pytest.mark.slow
def test_the_parameter_wins_over_the_variable_and_the_warning_names_the_cause(runner):
    said = re.findall(r"(\w+): it cuts texts at (\d+) tokens.*, as (.*) says", runner.started.log)
    names = [f"{task}_{engine}" for task in ("embed", "rank") for engine in ENGINES]
    expected = {(name, str(CONFIGURED_TOKENS), "its parameter max_input_tokens") for name in names}
    assert set(said) == {*expected, ("plain", "16", "TRITON_MAX_INPUT_TOKENS")}


@pytest.mark.slow
def test_a_limit_that_a_model_cannot_obey_is_refused(torch_env, folders, tmp_path):
    model = lay_out(tmp_path / "static", folders / "static", "embedding", max_input_tokens=8)
    with Runner(torch_env, tmp_path / "host") as own:
        assert "max_input_tokens has no effect on this model" in own.refused(model)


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
