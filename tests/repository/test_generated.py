"""Generated configs and ensembles, judged by the check and by the real server.

A few run by default. For many: CHECK_EXAMPLES=1000 scripts/test -k test_generated
"""

import itertools
import os

import pytest
from hypothesis import HealthCheck, Phase, event, given, settings
from hypothesis import strategies as st

from support import write_tree
from support.checking import ensemble, judge, step, tensor, zeros_model

pytestmark = pytest.mark.slow

many = settings(
    max_examples=int(os.environ.get("CHECK_EXAMPLES", "15")),
    phases=[Phase.generate],  # Each example loads a model, which makes shrinking too slow.
    suppress_health_check=list(HealthCheck),
)
numbers = itertools.count()


def assert_agreement(oracle, name, sizes_are_fixed=True):
    passes, message = judge(oracle.repository, name)
    verdict, reason = oracle.verdict(name)
    event(f"the server {verdict}")
    detail = f"{(oracle.repository / name / 'config.pbtxt').read_text()}\n{message}\n{reason}"
    # With variable sizes, whether a loaded model answers is up to the request and the code.
    if verdict != "loads" or sizes_are_fixed:
        assert passes == (verdict == "answers") or (verdict == "loads" and "warning:" in message), (
            detail
        )


def mostly(random, usual, *unusual):
    return random.choice(unusual) if random.random() < 0.04 else usual


def dims(random):
    sizes = [
        mostly(random, random.choice([1, 2, 4, -1]), 0, -2) for _ in range(random.randint(1, 3))
    ]
    return mostly(random, ", ".join(map(str, sizes)), "")


def any_tensor(random, side, name):
    size = dims(random)
    options = [
        "",
        "",
        "",
        f"reshape {{ shape: [1, {size}] }}",
        f"reshape {{ shape: [{random.choice([size, dims(random)])}] }}",
    ]
    options += ["optional: true", "allow_ragged_batch: true"] * (side == "input")
    more = mostly(random, random.choice(options), "format: FORMAT_NHWC", 'label_filename: "l"')
    data_type = mostly(
        random, random.choice(["FP32", "INT64", "STRING", "BOOL"]), "INVALID", "BYTES"
    )
    return tensor(side, name, size, data_type, more)


def any_setting(random):
    def number():
        return random.choice([0, 1, 1, 2, 2, 9])

    kind = random.choice(["START", "END", "READY", "CORRID"])
    values = random.choice(
        ["fp32_false_true: [0, 1]", "int32_false_true: 1", "data_type: TYPE_INT32"]
    )
    sample = f'key: "x" value {{ data_type: TYPE_FP32 dims: [{dims(random)}] zero_data: true }}'
    return random.choice(
        [
            f"dynamic_batching {{ preferred_batch_size: {number()} }}",
            f"dynamic_batching {{ priority_levels: {number()} default_priority_level: {number()}"
            f" preserve_ordering: {random.randint(0, 1)} }}",
            f'sequence_batching {{ control_input {{ name: "c" control {{'
            f" kind: CONTROL_SEQUENCE_{kind} {values} }} }} }}",
            f"sequence_batching {{ oldest {{ preferred_batch_size: {number()} }} }}",
            f"version_policy {{ specific {{ versions: {random.sample([0, 1, 2], 2)} }} }}",
            f"version_policy {{ latest {{ num_versions: {number()} }} }}",
            f"instance_group {{ kind: KIND_{random.choice(['CPU', 'MODEL', 'AUTO'])} count: 1 }}",
            f"model_warmup {{ batch_size: {number()} inputs {{ {sample} }} }}",
            f"model_transaction_policy {{ decoupled: {random.randint(0, 1)} }}",
            "response_cache { enable: true }",
        ]
    )


def mistype(random, text):
    position = random.randrange(len(text))
    typed = random.choice(["", *"{}[]<>:,;\"'#- \n0e."])
    return text[:position] + typed + text[position + (not typed or random.randint(0, 1)) :]


@many
@given(st.randoms(use_true_random=True))
def test_generated_configs(oracle, random):
    config = f'backend: "python"\nmax_batch_size: {mostly(random, random.choice([0, 1, 4]), -1)}\n'
    config += any_tensor(random, "input", "x") + any_tensor(random, "output", "y")
    config += "\n".join(any_setting(random) for _ in range(random.randint(0, 2)))
    name = f"m{next(numbers)}"
    write_tree(
        oracle.repository,
        zeros_model(name, mistype(random, config) if random.random() < 0.2 else config),
    )
    assert_agreement(oracle, name)


@many
@given(st.randoms(use_true_random=True))
def test_generated_ensembles(oracle, random):
    name, batch = f"e{next(numbers)}", random.choice([0, 2])
    files, steps, written = {}, [], ["in"]

    def end(side, tensor_name, own_batch):
        usual = "4" if bool(own_batch) == bool(batch) else random.choice(["4", "-1, 4"])
        size = mostly(random, usual, "6", "-1", "-1", "1, 4", "3, 4")
        return tensor(side, tensor_name, size, mostly(random, "FP32", "FP32", "FP16"))

    for index in range(random.randint(1, 3)):
        model, own_batch = f"{name}_{index}", mostly(random, batch, 0, 1, 2, 8)
        inputs = {f"i{n}": random.choice(written[-2:]) for n in range(random.randint(1, 2))}
        config = f'backend: "python" max_batch_size: {own_batch}\n' + end("output", "o", own_batch)
        config += "".join(end("input", key, own_batch) for key in inputs)
        config += f"model_transaction_policy {{ decoupled: {int(random.random() < 0.15)} }}"
        files |= zeros_model(model, config)
        inputs["i0"] = mostly(random, inputs["i0"], "t0", "t2", "typo")
        written.append(mostly(random, f"t{index}", "t0", "in"))
        version = mostly(random, "model_version: -1", "", "model_version: 1", "model_version: 2")
        steps.append((model, inputs, {mostly(random, "o", "o", "p"): written[-1]}, version))

    read = {tensor_name for _, inputs, _, _ in steps for tensor_name in inputs.values()}
    outputs = [t for t in dict.fromkeys(written[1:]) if (t not in read) != (random.random() < 0.05)]
    header = f"max_batch_size: {batch}\n" + end("input", "in", batch)
    header += "".join(end("output", tensor_name, batch) for tensor_name in outputs)
    random.shuffle(steps)
    files |= ensemble(name, header, *(step(*arguments) for arguments in steps))
    write_tree(oracle.repository, files)
    is_fixed = not any(
        "-1]" in text or "[-1" in text for f, text in files.items() if f.endswith("pbtxt")
    )
    assert_agreement(oracle, name, is_fixed)
