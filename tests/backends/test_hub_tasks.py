"""The other tasks and sentence-transformers' other modules, on small models."""

import base64
import io
import json
import re
import shutil
import wave

import numpy as np
import pytest

from support import CHECKOUT, SAMPLES, host_environment, run, write_tree
from support.commands import contents
from support.nix import closure, last_path
from support.running import Runner

pytestmark = pytest.mark.slow

ENCODERS = ["dense", "ranker", "tags", "weighted"]
PIPELINES = [
    *("audio-classification", "depth-estimation", "fill-mask", "image-feature-extraction"),
    *("image-segmentation", "image-text-to-text", "object-detection", "table-question-answering"),
    *("video-classification", "zero-shot-classification", "zero-shot-image-classification"),
    *("document-question-answering", "keypoint-matching", "mask-generation"),
    *("zero-shot-audio-classification", "zero-shot-object-detection"),
]
# Without --task, the first two would go to vLLM, and the last would be an embedding.
ONLY_IF_NAMED = ["any-to-any", "decision", "feature-extraction"]


@pytest.fixture(scope="module")
def tiny(made):
    return made("tiny_hub_models")


@pytest.fixture(scope="module")
def on_torch(torch_env, tiny, tmp_path_factory):
    with Runner(torch_env, tmp_path_factory.mktemp("torch")) as runner:
        models = (model for model in sorted(tiny.iterdir()) if model.name not in ONLY_IF_NAMED)
        runner.up(*models, "--engine", "torch")
        yield runner.clients


def nearly(value):
    if isinstance(value, dict):
        return {key: nearly(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(nearly, value))
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


def assert_answers_its_case(clients, model):
    case = json.loads((model / "case.json").read_text())
    assert clients.tasks()[model.name] == case["task"]
    asked = {key: case[key] for key in ("inputs", "parameters")}
    assert clients.ask(f"/models/{model.name}", asked) == (200, nearly(case["answer"]))


@pytest.mark.parametrize("name", ENCODERS + PIPELINES)
def test_on_pytorch_each_answers_as_its_library_does(on_torch, tiny, name):
    assert_answers_its_case(on_torch, tiny / name)


@pytest.mark.parametrize("task", ONLY_IF_NAMED)
def test_a_task_that_must_be_named(torch_env, tiny, tmp_path, task):
    with Runner(torch_env, tmp_path) as runner:
        said = runner.up(tiny / task, "--task", task).log
        assert_answers_its_case(runner.clients, tiny / task)
    assert "/infer" not in said, "a made-up request suits none of these"


@pytest.mark.parametrize(
    ("task", "inputs", "parameters", "permission"),
    [
        ("fill-mask", "[MASK] " + "a " * 200, {}, {"truncate": True}),
        ("zero-shot-classification", "a " * 120, {"candidate_labels": ["b"]}, {"truncate": True}),
        (
            "table-question-answering",
            {"query": "who?", "table": {"name": ["ann"] * 100}},
            {},
            {"truncation": "drop_rows_to_fit"},
        ),
    ],
    ids=["mask", "zero-shot", "table"],
)
def test_a_pipeline_reads_only_part_of_a_text_if_it_is_told_to(
    on_torch, task, inputs, parameters, permission
):
    route, asked = f"/models/{task}", {"inputs": inputs, "parameters": parameters}
    assert "limit of 128 tokens" in on_torch.refusal(route, asked)
    assert on_torch.ask(route, asked | {"parameters": parameters | permission})[0] == 200


def test_a_table_question_may_be_the_whole_body(on_torch, tiny):
    name = "table-question-answering"
    case = json.loads((tiny / name / "case.json").read_text())
    asked = case["inputs"][0] | case["parameters"]
    assert on_torch.ask(f"/models/{name}", asked) == (200, nearly(case["answer"][0]))
    assert "no parameter 'colour'" in on_torch.refusal(f"/models/{name}", asked | {"colour": 1})


def test_a_classifier_hears_only_part_of_a_sound_if_it_is_told_to(on_torch):
    route = "/models/zero-shot-audio-classification"
    sound = base64.b64encode((SAMPLES / "speech.ogg").read_bytes()).decode()
    asked = {"inputs": sound, "parameters": {"candidate_labels": ["a", "b"]}}
    assert "hears only 1 s" in on_torch.refusal(route, asked)
    assert on_torch.ask(route, asked | {"truncate": True})[0] == 200


def test_speech_comes_as_a_wav_file(on_torch, tiny):
    case = json.loads((tiny / "text-to-audio/case.json").read_text())
    with wave.open(
        io.BytesIO(on_torch.hugging_face("text-to-audio").text_to_speech("aaa"))
    ) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32767
    np.testing.assert_allclose(samples, case["answer"], atol=1e-3)


def test_the_hubs_client_understands_each_answer(on_torch, tiny):
    labels, name = ["house", "boat"], "zero-shot-classification"
    found = on_torch.hugging_face(name).zero_shot_classification("a", labels, multi_label=True)
    assert sorted(one.label for one in found) == sorted(labels)
    assert len(on_torch.hugging_face("fill-mask").fill_mask("a [MASK]", top_k=3)) == 3
    assert "mask_token" in on_torch.refusal("/models/fill-mask", {"inputs": "no gap"})
    hostile = {"candidate_labels": labels, "hypothesis_template": "{:>999999999}"}
    said = on_torch.refusal(f"/models/{name}", {"inputs": "a", "parameters": hostile})
    assert "hypothesis_template" in said
    chat = {"text": [{"role": "user", "content": [{"type": "image", "path": str(tiny)}]}]}
    assert "must be a JSON object" in on_torch.refusal(
        "/models/image-text-to-text", {"inputs": chat}
    )


def test_exported_to_onnx_by_a_pip_install_each_answers_the_same(frameworks, tiny, tmp_path):
    with Runner(frameworks, tmp_path) as runner:
        said = runner.up(*(tiny / name for name in ENCODERS)).log
        assert len(re.findall("ONNX Runtime  CPU", said)) == len(ENCODERS), said
        for name in ENCODERS:
            assert_answers_its_case(runner.clients, tiny / name)


def test_a_model_that_cannot_be_exported_says_so_and_runs_on_pytorch(frameworks, tiny, tmp_path):
    backends = shutil.copytree(
        next(frameworks.glob("lib/*/site-packages/triton_runtime/bundled/backends/transformers")),
        tmp_path / "project/backends/transformers",
    )
    (backends / "onnxscript.py").write_text("raise RuntimeError('no operator for that')")
    with Runner(frameworks, tmp_path, FLOX_ENV_PROJECT=tmp_path / "project") as runner:
        assert "Use --engine torch" in runner.refused(tiny / "dense", "--engine", "onnx")
        said = runner.up(tiny / "dense").log
        assert "no operator for that), so it runs on PyTorch" in said
        assert_answers_its_case(runner.clients, tiny / "dense")


def test_a_pinned_model_is_exported_by_its_build_and_needs_no_pytorch(
    triton_env, tiny, tmp_path, user, hub
):
    hub.push(contents(tiny / "dense"))
    user.run("pin", "model", "dense", "hf://org/repo", "--directory", tmp_path)
    called = "import ./triton-model-dense { inherit (triton) fetchHub mkModel; }"
    text = f"let triton = import {CHECKOUT} {{ }}; in {{ model = {called}; }}"
    file = write_tree(tmp_path, {"all.nix": text}) / "all.nix"
    command = (
        CHECKOUT / "scripts/build",
        "--file",
        file,
        "model",
        "--out-link",
        tmp_path / "result",
    )
    package = last_path(run(*command, env=host_environment(HF_ENDPOINT=hub.server.url)))
    assert [
        path for path in map(str, closure(package)) if re.search("torch|safetensors", path)
    ] == []
    with Runner(triton_env, tmp_path / "serving") as runner:
        runner.up(package / "share/models")
        assert_answers_its_case(runner.clients, tiny / "dense")
