"""`run` fits a language model to the cards, which are a fake NVML's. The engine is scripted."""

import json
import shutil

import pytest

from support import write_tree
from support.gpus import driver
from support.llms import LlmHost
from triton_runtime.base.errors import Error
from triton_runtime.repository.fitting import Llm, fit
from triton_runtime.repository.target import Card

GIB = 2**30
L4 = Card(24 * GIB, 24 * GIB)
CONFIG = json.dumps({"architectures": ["LlamaForCausalLM"], "num_attention_heads": 8})


@pytest.mark.parametrize(
    ("gib", "cards", "size", "part"),
    [
        (16, [L4] * 4, 1, 0.9),
        (30, [L4] * 4, 2, 0.9),
        (50, [L4] * 4, 4, 0.9),
        (4, [Card(24 * GIB, 12 * GIB)], 1, 0.45),
    ],
)
def test_it_takes_as_few_cards_as_its_heads_allow(gib, cards, size, part):
    chosen = fit(Llm("m", gib * GIB, 8), cards)
    assert (chosen["tensor_parallel_size"], chosen["gpu_memory_utilization"]) == (size, part)


def test_models_that_load_together_share_a_card():
    both = [Llm("a", 10 * GIB, 8), Llm("b", 2 * GIB, 8)]
    assert [fit(one, [L4], both)["gpu_memory_utilization"] for one in both] == [0.67, 0.22]
    with pytest.raises(Error, match="beside the other"):
        fit(both[0], [L4], both * 2)


@pytest.mark.slow
def test_run_gives_the_engine_those_and_refuses_before_it_downloads(triton_env, scratch, hub):
    with LlmHost(triton_env, scratch) as host:
        driver(host, '{"GPU-0", "NVIDIA L4", 24000, 12000, 34, 0, 0, 0}')
        host.variables["HF_ENDPOINT"] = hub.server.url
        files = {"config.json": CONFIG, "model.safetensors": "weights"}
        hub.push(files)
        local = write_tree(scratch / "local", files)
        started = host.start(triton_env / "bin/triton-runtime", "run", "hf://org/repo", local)
        started.said("Ctrl-C stops it")
        keys = ("tensor_parallel_size", "max_model_len", "gpu_memory_utilization")
        assert [[one[key] for key in keys] for one in host.notes("arguments")] == [
            [1, -1, 0.22]
        ] * 2
        started.end()

        shutil.rmtree(host.root / "driver")
        driver(host, '{"GPU-0", "NVIDIA L4", 24000, 1000, 34, 0, 0, 0}')
        hub.push(files | {"model.safetensors": "other weights"}, "new")
        hub.file_server.requests.clear()
        said = host.run("triton-runtime", "run", "hf://org/repo@new", status=1).stderr
        assert "cannot fit: the GPUs have 1000" in said
        assert hub.file_server.requests == []
