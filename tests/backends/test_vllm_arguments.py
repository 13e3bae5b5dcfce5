"""`check` and the backend each read model.json, and must come to the same verdict."""

import importlib
import json

import pytest

from support import CHECKOUT, write_tree
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import Target

HERE = Target(backends={"python": True, "vllm": True})
WEIGHTS = json.dumps({"model": "./weights"})


def engine(**arguments):
    return {"model.json": json.dumps({"model": "./weights"} | arguments)}


SOUND = {
    "plain": engine(),
    "byte_order_mark": {"model.json": WEIGHTS.encode("utf-8-sig")},
    "utf16": {"model.json": WEIGHTS.encode("utf-16")},
    "bare_directory": engine(model="weights"),
    "hub_id": engine(model="org/llm", tokenizer="org/tokenizer"),
    "adapter": engine(enable_lora="true") | {"multi_lora.json": '{"poet": "./weights"}'},
    "unused_adapter": engine(enable_lora=False) | {"multi_lora.json": '{"poet": "./absent"}'},
    "parallel": engine(tensor_parallel_size=2),
}
FAULTY = {
    "no_model": {"model.json": "{}"},
    "empty_model": engine(model=""),
    "not_json": {"model.json": "{'model': './weights'}"},
    "not_an_object": {"model.json": '["./weights"]'},
    "missing_weights": engine(model="./absent"),
    "missing_absolute_weights": engine(model="/nonexistent/weights"),
    "missing_tokenizer": engine(tokenizer="../tokenizer"),
    "no_adapters": engine(enable_lora=True),
    "missing_adapter": engine(enable_lora=True) | {"multi_lora.json": '{"poet": "./absent"}'},
    "parallel_on_one_gpu": engine(pipeline_parallel_size=2),
}


@pytest.mark.parametrize("case", [*SOUND, *FAULTY])
def test_both_give_the_same_verdict(case, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "backends/vllm")
    backend = importlib.import_module("vllm_child")
    kind, device = ("KIND_GPU", 0) if case.endswith("one_gpu") else ("KIND_MODEL", None)
    config = f'backend: "vllm" instance_group {{ kind: {kind} }}'
    write_tree(tmp_path, {"m/config.pbtxt": config, "m/1/weights": None})
    version = write_tree(tmp_path / "m/1", (SOUND | FAULTY)[case])

    severities = [found.severity for found in read_repository(tmp_path, HERE).findings]
    if case in SOUND:
        assert severities == []
        assert backend.EngineSpec.read(str(version), device).arguments["model"]
    else:
        assert severities == ["error"]
        with pytest.raises(backend.EngineError):
            backend.EngineSpec.read(str(version), device)


def test_a_path_on_another_host_is_only_a_warning(tmp_path):
    write_tree(tmp_path, {"m/config.pbtxt": 'backend: "vllm"'})
    write_tree(tmp_path / "m/1", FAULTY["missing_absolute_weights"])
    (found,) = read_repository(tmp_path, Target()).findings
    assert (found.severity, "missing from this host" in found.cause) == ("warning", True)
