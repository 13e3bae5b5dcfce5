"""Text that a fuzzer or a hand has made to break our parsers. Each must get an answer, and soon."""

import random
import time
import tracemalloc

import pytest

from support import SAMPLES, python_model, write_tree
from support.samples import ensemble_config
from triton_runtime.base.errors import Error
from triton_runtime.deployment.file import read_file
from triton_runtime.models.store import envfile
from triton_runtime.repository.model import MAX_FINDINGS
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import Target

SECONDS, LONG = 10, 2**20
LOOSE = 'step { model_name: "s" input_map { key: "a" value: "in%d" } '
LOOSE += 'output_map { key: "b" value: "out%d" } }\n'


def findings(root, config):
    write_tree(root, python_model("m", "x") | {"m/config.pbtxt": config})
    return list(map(str, read_repository(root, Target()).findings))


def soon(work):
    began = time.process_time()
    result = work()
    assert time.process_time() - began < SECONDS
    return result


def refusal(read, path):
    with pytest.raises(Error) as caught:
        read(path)
    return str(caught.value)


CONFIGS = {
    "escaped quotes": ('#é\n"' + '\\"' * (LONG // 4), "no closing quote"),
    "digits": (
        f"sequence_batching {{ direct {{ minimum_slot_utilization: {'1' * LONG}x }} }}",
        "Use a number",
    ),
    "loose tensors": (
        'platform: "ensemble" ensemble_scheduling {'
        + "".join(LOOSE % (n, n) for n in range(3000))
        + "}",
        "gave up",
    ),
    "empty inputs": ('backend: "python" ' + "input {}\n" * 20000, "gave up"),
    "no UTF-8": (b"input { data_type: \xff\xff }\ninput { data_type: '\xff' }", "Remove it"),
    "no UTF-8 in a string": (b"input { data_type: '\xff' }", "data_type cannot be"),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_a_config(tmp_path, case):
    config, expected = CONFIGS[case]
    found = soon(lambda: findings(tmp_path, config))
    assert expected in "\n".join(found)
    assert len(found) <= MAX_FINDINGS + 2


@pytest.mark.parametrize("config", ['name: "%s"', "max_batch_size: %s"])
def test_a_long_value_takes_little_memory_and_makes_a_short_message(tmp_path, config):
    findings(tmp_path, "")  # The schema's imports would count.
    tracemalloc.start()
    try:
        found = findings(tmp_path, config % ("1" * LONG))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * LONG
    assert 0 < max(map(len, found)) < 5000


DIRECTOR_FILES = {
    "deep key": ("listen" + ".a" * 2000 + " = 1", "too deep"),
    "long list": ("sources = [\n" + '"]",\n' * 25000 + "]\nlisten = 1", "listen"),
    "spaces": ("a =" + " " * 130000 + '"', "not valid TOML"),
    "no UTF-8": (b'listen = "\xa3:80"\n[instances.a]\ngpus = ["\xa3"]', "listen"),
}


@pytest.mark.parametrize("case", DIRECTOR_FILES)
def test_a_directors_file(tmp_path, case):
    text, expected = DIRECTOR_FILES[case]
    write_tree(tmp_path, {"director.toml": text, "models": None})
    assert expected in soon(lambda: refusal(read_file, tmp_path / "director.toml"))


def mutations(seed, count):
    generator = random.Random(0)
    for _ in range(count):
        text = bytearray(seed)
        for _ in range(generator.randint(1, 4)):
            start, other = (generator.randrange(len(text)) for _ in range(2))
            pieces = (b"", generator.randbytes(1), text[other : other + 20], b'"', b"\\", b"-1")
            text[start : start + generator.randint(0, 4)] = generator.choice(pieces)
        yield bytes(text)


def test_mutated_configs_get_findings_and_no_exception(fast):
    seeds = (python_model("m", "x")["m/config.pbtxt"], ensemble_config("m", "other"))
    verdicts = {
        bool(findings(fast, text)) for seed in seeds for text in mutations(seed.encode(), 500)
    }
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("read", "sample"), [(envfile.read, "env-file-1.env"), (read_file, "director-1.toml")]
)
def test_mutated_files_are_read_or_refused(fast, read, sample):
    refused = 0
    for text in mutations((SAMPLES / sample).read_bytes(), 500):
        write_tree(fast, {"file": text, "models": None})
        try:
            read(fast / "file")
        except Error:
            refused += 1
    assert 0 < refused < 500
