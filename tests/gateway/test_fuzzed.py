"""Requests that are nearly right, made by changing one value of a right one. None gets a 5xx."""

import copy
import json
import random

import pytest

from support import python_model, write_tree
from support.fronts import by_run, tensors
from support.hub import minilm_repository
from support.llms import llm

pytestmark = pytest.mark.slow

VALUES = [
    *(None, True, -1, 2, 2**31, 2**63, 10**30, 1.5, float("nan"), "", "a", "\ud800", "é" * 300),
    *([], {}, [[]], [0], [""], [None], {"a": 1}),
]
TEXT = {"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": ["a"]}
CLASSIFIED = [{"name": "embedding", "parameters": {"classification": 1}}]
REQUESTS = [
    ("/v2/models/m/infer", tensors(1, 2) | {"id": "a", "parameters": {"sequence_id": 0}}),
    ("/v2/models/m/generate", {"INPUT0": [1, 2], "parameters": {"a": 1}}),
    ("/v2/models/e/infer", {"inputs": [TEXT], "outputs": CLASSIFIED, "parameters": {"a": "{}"}}),
    ("/v2/models/llm/generate", {"text_input": "say(a)", "parameters": {"stream": False}}),
    ("/v1/embeddings", {"model": "e", "input": ["a"], "dimensions": 3, "input_type": "query"}),
    ("/v1/completions", {"model": "llm", "prompt": ["say(a)"], "max_tokens": 2, "stop": ["x"]}),
    ("/models/e", {"inputs": ["a"], "parameters": {"prompt": "x", "first_row": 1}}),
]


def places(value):
    """Yield each container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_no_changed_value_or_byte_is_the_servers_fault(host):
    source = write_tree(host.root / "source", minilm_repository(host.prefix))
    host.run("triton-runtime", "models", "add", "e", source)
    gateway = by_run(host, python_model("m", "x"), llm("llm"), TRITON_DEFAULT_MAX_TOKENS=2)
    before, chance, faults = set(gateway.started.tree()), random.Random(0), {}
    for route, right in REQUESTS:
        bodies = []
        for index in range(len(list(places(right)))):
            for value in VALUES:
                container, key = list(places(changed := copy.deepcopy(right)))[index]
                container[key] = value
                bodies.append(json.dumps(changed).encode())
        for _ in range(100):
            damaged = bytearray(json.dumps(right).encode())
            damaged[chance.randrange(len(damaged))] = chance.choice(b'"\\[]{}\0\xff,:9')
            bodies.append(bytes(damaged))
        answers = {body: gateway.ask(route, body) for body in bodies}
        faults |= {body: answer.body for body, answer in answers.items() if answer.status >= 500}
    assert faults == {}
    assert set(gateway.started.tree()) == before
    assert "Traceback" not in gateway.started.log
