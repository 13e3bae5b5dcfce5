"""Which recipe takes a source, and what a later version of one may do to a stored model."""

import json

import pytest

from support import write_tree
from support.commands import contents
from support.faults import with_a_better_config
from support.samples import model, onnx_files

WEIGHTS = {"model.safetensors": "weights"}
LLAMA = WEIGHTS | {"config.json": '{"architectures": ["LlamaForCausalLM"]}'}


def conditional(family, **config):
    architectures = [f"{family}ForConditionalGeneration"]
    return WEIGHTS | {"config.json": json.dumps({"architectures": architectures, **config})}


@pytest.mark.parametrize(
    "files",
    [
        conditional("Gemma3", text_config={"model_type": "gemma3_text"}, vision_config={}),
        conditional("Llava", text_config={"is_decoder": False, "is_encoder_decoder": False}),
        conditional("Qwen2VL", vision_config={"depth": 32}),
    ],
)
def test_a_language_model_that_also_sees_is_an_llm(user, tmp_path, files):
    user.add("m", write_tree(tmp_path / "source", files))
    assert 'backend: "vllm"' in user.read("m/config.pbtxt")


@pytest.mark.parametrize(
    "files",
    [
        conditional("Whisper", is_encoder_decoder=True),
        conditional("T5"),
        conditional("Blip", text_config={"is_decoder": True}, vision_config={}),
        conditional("Blip2", text_config={"is_encoder_decoder": True}, vision_config={}),
        conditional("Pix2Struct", is_encoder_decoder=True, text_config={}, vision_config={}),
    ],
)
def test_a_model_that_decodes_from_an_encoder_is_not(user, tmp_path, files):
    said = user.add("m", write_tree(tmp_path / "source", files), status=1).stderr
    assert "no LLM's weights" in said
    assert user.models() == {}


def test_each_stored_model_names_its_recipe(user, tmp_path):
    sources = {"triton": model(2), "vllm": LLAMA, "onnx": onnx_files(tmp_path / "made")}
    for name, files in sources.items():
        user.add(name, write_tree(tmp_path / name, files))
    recipes = {name: found["recipe"] for name, found in user.models().items()}
    assert recipes == {name: {"name": name, "version": 1} for name in sources}


def test_a_later_recipe_changes_a_model_only_on_an_add_or_with_its_source(user, hub):
    def state(name):
        is_better = "# better" in user.read(f"{name}/config.pbtxt")
        return user.models()[name]["recipe"]["version"], is_better

    hub.push(LLAMA)
    for name in ("added", "followed"):
        user.add(name, "hf://org/repo")
    before = user.models()
    user.resolve("followed", prepare=with_a_better_config)
    assert (user.models(), state("followed")) == (before, (1, False))

    user.add("added", "hf://org/repo", prepare=with_a_better_config)
    assert state("added") == (2, True)
    user.run("models", "rollback", "added")
    assert state("added") == (1, False)

    hub.push(LLAMA | {"model.safetensors": "newer weights"})
    user.resolve("followed", prepare=with_a_better_config)
    assert state("followed") == (2, True)


def test_a_model_with_no_recorded_recipe_still_follows_its_weights(user, hub, tmp_path):
    old, new = (onnx_files(tmp_path / str(factor), factor, external=True) for factor in (2, 3))
    assert old["model.onnx"] == new["model.onnx"]
    hub.push(old)
    user.add("m", "hf://org/repo/model.onnx")
    (ledger,) = user.state.glob(".store/repositories/*/models.json")
    ledger.write_text(json.dumps(json.loads(ledger.read_text()) | {"recipes": {}}))
    user.resolve()
    assert user.models()["m"]["recipe"] is None

    hub.push(new)
    user.resolve()
    assert contents(user.repository / "m/1") == new
