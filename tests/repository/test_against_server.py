"""One rule a row. The real server judges each, and the check must agree."""

import itertools
from pathlib import Path

import pytest

from support import write_tree
from support.checking import ZEROS, ensemble, judge, step, tensor, zeros_model

pytestmark = pytest.mark.slow

X, Y = tensor("input", "x"), tensor("output", "y")
HEAD = 'backend: "python"\nmax_batch_size: 4\n'
PLAIN = HEAD + X + Y
SAMPLE = 'model_warmup { batch_size: %d inputs { key: "%s" value { %s } } }'
FLOATS = "data_type: TYPE_FP32 dims: 4 "
CONTROL = 'sequence_batching { control_input { name: "c" control { %s } } }'
STATE = 'sequence_batching { state { input_name: "i" output_name: "o" ' + FLOATS + "%s } }"
INITIAL = STATE % 'initial_state { name: "n" %s }'
RAGGED = 'batch_input { kind: BATCH_ELEMENT_COUNT target_name: "n" data_type: TYPE_%s %s }'


def added(text, mention=None, files=None):
    return PLAIN + text, files or {}, mention


def whole(config, mention=None, files=None):
    return config, files or {}, mention


def layout(files, mention=None):
    return PLAIN, files, mention


def policy(text, mention=None):
    return added(f"version_policy {{ {text} }}", mention)


def reshape(dims, shape, mention=None):
    return whole(
        HEAD + tensor("input", "x", dims, more=f"reshape {{ shape: [{shape}] }}") + Y, mention
    )


# A config, files beside it, and words of the error. With no words, it must pass.
ROWS = {
    "hex and octal": whole(PLAIN.replace(": 4", ": 0x4").replace("[4]", "[04, - 1]")),
    "bad octal": whole(PLAIN.replace(": 4", ": 08"), "cannot be 08"),
    "float for int": whole(PLAIN.replace(": 4", ": 4.0"), "whole number"),
    "int too large": whole(PLAIN.replace(": 4", ": 2147483648"), "whole number"),
    "plus sign": whole(PLAIN.replace(": 4", ": +4"), "found '+'"),
    "quoted int": whole(PLAIN.replace(": 4", ': "4"'), "Remove the quotes"),
    "unquoted string": whole(PLAIN.replace('"python"', "python"), "Quote it"),
    "joined strings": whole(PLAIN.replace('"python"', "\"py\" 'th\\x6f\\156'")),
    "enum by number": whole(PLAIN.replace("TYPE_FP32", "11")),
    "default then again": whole("max_batch_size: 0\n" + PLAIN),
    "message twice": added("dynamic_batching {} dynamic_batching {}", "twice"),
    "no colon": whole(PLAIN.replace("dims:", "dims"), "no colon"),
    "colon before block": added("dynamic_batching: { preserve_ordering: t };"),
    "list for one": added("dynamic_batching [{}]", "takes one value"),
    "empty list": added("instance_group []"),
    "shouted bool": added("dynamic_batching { preserve_ordering: TRUE }", "true or false"),
    "two separators": added(";;", "found ';'"),
    "slash comment": added("// note", "Use #"),
    "equals sign": added("runtime = 1", "name: value"),
    "stray brace": added("}", "found '}'"),
    "open brace": added("dynamic_batching {", "file ends"),
    "mixed braces": added("dynamic_batching { >", "found '>'"),
    "bad escape": added('parameters { key: "C:\\models" }', "not an escape"),
    "broken string": added('parameters { key: "a\nb" }', "closing quote"),
    "NUL in comment": added("# a\0b", "NUL character"),
    "curly in string": added('parameters { key: "\u201ca\u201d\xa0" }'),
    "latin-1 in string": whole((PLAIN + 'parameters { key: "caf\xe9" }').encode("latin-1")),
    "map key twice": added('parameters [{ key: "a" }, { key: "a" }]'),
    "float suffix": added("sequence_batching { direct { minimum_slot_utilization: .5e0f } }"),
    "field too new": added("model_metrics {}", "needs Triton 2.52"),
    "empty policy": policy(""),
    "latest of none": policy("latest {}", "selects no version"),
    "latest of many": policy("latest { num_versions: 9 }"),
    "two policies": policy("all {} latest { num_versions: 1 }", "cannot both"),
    "suffix beside": layout({"1_old": None, "1.0": None}),
    "negative version": layout({"-2": None}),
    "broken link inside": layout({"1/old": Path("nowhere")}),
    "no class": layout({"1/model.py": "class Model: pass"}, "defines no TritonPythonModel"),
    "no execute": layout({"1/model.py": "class TritonPythonModel: pass"}, "no execute"),
    "stray return": layout({"1/model.py": ZEROS + "return"}, "not valid Python"),
    "inherited": layout(
        {
            "1/base.py": ZEROS,
            "1/model.py": "import base\nclass TritonPythonModel(base.TritonPythonModel): 0",
        }
    ),
    "not .py": added('default_model_filename: "a.txt"', "cannot import", {"1/a.txt": ZEROS}),
    "dotted .py": added('default_model_filename: "a.b.py"', "cannot import", {"1/a.b.py": ZEROS}),
    "other runtime": added('runtime: "model.py"', "no runtime"),
    "own runtime": added('runtime: "libtriton_python.so"'),
    "platform alone": whole(PLAIN.replace("backend", "platform"), 'backend: "python"'),
    "by file name": whole(X + Y + 'default_model_filename: "model.py"'),
    "unknown backend": whole(PLAIN.replace("python", "mine"), "no backend 'mine'"),
    "ensemble platform": added('platform: "ensemble"', "does not go with"),
    "no type": whole(HEAD + 'input { name: "x" dims: 4 }' + Y, "no data_type"),
    "no name": whole(HEAD + tensor("input", "") + Y, "no name"),
    "no inputs": whole(HEAD + Y, "declares no input"),
    "no inputs, unbatched": whole('backend: "python"' + Y),
    "no outputs": whole(HEAD + X),
    "output twice": added(Y),
    "optional twice": whole(HEAD + tensor("input", "x", more="optional: true") * 2 + Y),
    "one name for both": whole(HEAD + X + tensor("output", "x")),
    "dim -2": whole(HEAD + tensor("input", "x", "-2") + Y, "below 1"),
    "reshape runs": reshape("2, 4, -1, 6", "8, -1, 1, 6"),
    "reshape moves -1": reshape("2, -1", "-1, 2", "cannot reshape"),
    "reshape adds -1": reshape("4", "-1", "cannot reshape"),
    "reshape to scalar": reshape("2", "", "cannot reshape"),
    "image format": whole(HEAD + tensor("input", "x", more="format: FORMAT_NCHW") + Y, "3 dims"),
    "shape tensor": whole(HEAD + X + tensor("output", "y", more="is_shape_tensor: 1"), "TensorRT"),
    "ragged": added(RAGGED % ("INT32", 'source_input: "x"')),
    "ragged type": added(RAGGED % ("INT64", 'source_input: "x"'), "TYPE_INT32 or"),
    "ragged source": added(RAGGED % ("FP32", 'source_input: "xx"'), "Did you mean x"),
    "ragged target": added('batch_output { target_name: "z" source_input: "x" }', "no output 'z'"),
    "size 0": added("dynamic_batching { preferred_batch_size: 0 }", "outside 1"),
    "no default level": added("dynamic_batching { priority_levels: 2 }", "default_priority_level"),
    "policy level": added(
        "dynamic_batching { priority_levels: 1 default_priority_level: 1"
        " priority_queue_policy { key: 2 } }",
        "level 2",
    ),
    "order and delay": added(
        "dynamic_batching { preserve_ordering: true default_queue_policy {"
        " timeout_action: DELAY default_timeout_microseconds: 9 } }",
        "DELAY",
    ),
    "negative count": added("instance_group { kind: KIND_CPU count: -1 }"),
    "profile": added('instance_group { kind: KIND_CPU profile: "0" }', "only TensorRT"),
    "all passive": added("instance_group { kind: KIND_CPU passive: true }", "passive"),
    "cache": added("response_cache { enable: true }"),
    "cache and stream": added(
        "response_cache { enable: true } model_transaction_policy { decoupled: true }", "cache"
    ),
    "control of nothing": added(CONTROL % "kind: CONTROL_SEQUENCE_END", "no values"),
    "control id": added(CONTROL % "kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64"),
    "control id type": added(CONTROL % "kind: CONTROL_SEQUENCE_CORRID", "TYPE_UINT64"),
    "control twice": added(
        CONTROL % "bool_false_true: [0, 1] } control { bool_false_true: [0, 1]", "twice"
    ),
    "oldest": added("sequence_batching { oldest { max_candidate_sequences: 2 } }"),
    "oldest of none": added("sequence_batching { oldest {} }"),
    "slots": added("sequence_batching { direct { minimum_slot_utilization: 2 } }", "range"),
    "state": added(INITIAL % (FLOATS + "zero_data: true")),
    "state type": added(INITIAL % "data_type: TYPE_INT8 dims: 4 zero_data: true", "TYPE_INT8"),
    "state dims": added(INITIAL % "data_type: TYPE_FP32 dims: 3 zero_data: true", "[3]"),
    "state data": added(INITIAL % FLOATS, "no data"),
    "state file": added(
        INITIAL % (FLOATS + 'data_file: "s"'), "3 bytes", {"initial_state/s": "abc"}
    ),
    "warm-up skipped": added(SAMPLE % (0, "z", "")),
    "warm-up batch": added(SAMPLE % (9, "x", FLOATS + "zero_data: true"), "above max_batch_size"),
    "warm-up unbatched": whole(
        'backend: "python"' + X + Y + SAMPLE % (2, "x", FLOATS + "zero_data: true"),
        "above max_batch_size",
    ),
    "environment elsewhere": added(
        'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "/nowhere/e.tar.gz" } }',
        "from this host",
    ),
    "file in a package": added('default_model_filename: "p/a.py"', None, {"1/p/a.py": ZEROS}),
    "warm-up name": added(SAMPLE % (1, "z", FLOATS + "zero_data: true"), "lacks the input 'x'"),
    "warm-up data": added(SAMPLE % (1, "x", FLOATS), "no data"),
    "warm-up type": added(SAMPLE % (1, "x", "data_type: TYPE_INT8 dims: 4 zero_data: 1"), "INT8"),
    "warm-up short": added(
        SAMPLE % (1, "x", FLOATS + 'input_data_file: "w"'), "needs 16", {"warmup/w": "a"}
    ),
}

numbers = itertools.count()


def assert_both_say(oracle, name, mention):
    passes, message = judge(oracle.repository, name)
    verdict, reason = oracle.verdict(name)
    assert (verdict == "answers") == (mention is None), f"{verdict}: {reason}"
    assert passes == (mention is None), message
    assert (mention or "") in message


@pytest.mark.parametrize("row", ROWS)
def test_one_model(oracle, row):
    config, files, mention = ROWS[row]
    name = f"m{next(numbers)}"
    write_tree(oracle.repository / name, {"config.pbtxt": config, "1/model.py": ZEROS} | files)
    assert_both_say(oracle, name, mention)


STEPS = {
    **zeros_model("plain", PLAIN),
    **zeros_model("stream", PLAIN + "model_transaction_policy { decoupled: true }"),
    **zeros_model("pair", PLAIN + tensor("input", "z")),
    **zeros_model("unbatched", 'backend: "python"' + X + Y),
    **ensemble(
        "inner_stream", "max_batch_size: 4\n" + X + Y, step("stream", {"x": "x"}, {"y": "y"})
    ),
}
BATCHED = "max_batch_size: 4\n" + X + Y
ONE = step("plain", {"x": "x"}, {"y": "y"})
ENSEMBLES = {
    "no steps": (BATCHED, [], "no steps"),
    "instance group": (BATCHED + "instance_group {}", [ONE], "cannot have instance_group"),
    "optimization": (BATCHED + "optimization {}", [ONE], "cannot have optimization"),
    "field too new": (BATCHED, [ONE, "max_inflight_requests: 1"], "needs Triton 2.63"),
    "no output map": (BATCHED, [ONE, step("plain", {"x": "x"}, {})], "no output_map"),
    "itself": (BATCHED, [step("SELF", {"x": "x"}, {"y": "y"})], "cycle"),
    "input overwritten": (
        "max_batch_size: 4\n" + X,
        [ONE.replace('value: "y"', 'value: "x"')],
        "cycle",
    ),
    "version -2": (BATCHED, [ONE.replace("-1", "-2")], "version -2"),
    "one tensor twice": (BATCHED, [step("pair", {"x": "x", "z": "x"}, {"y": "y"})], None),
    "passed through": (BATCHED + tensor("output", "x"), [ONE], None),
    "unbatched over batched": (X + Y, [ONE], None),
    "batched over unbatched": (BATCHED, [ONE.replace("plain", "unbatched")], None),
    "batch too large": (
        tensor("input", "x", "9, 4") + tensor("output", "y", "9, 4"),
        [ONE],
        "larger batch",
    ),
    "reshaped input": (
        "max_batch_size: 4\n" + tensor("input", "x", "2, 2", more="reshape { shape: 4 }") + Y,
        [ONE],
        None,
    ),
    "stream meets input": (
        BATCHED,
        [
            step("inner_stream", {"x": "x"}, {"y": "a"}),
            step("pair", {"x": "x", "z": "a"}, {"y": "y"}),
        ],
        "decoupled",
    ),
    "stream beside output": (
        BATCHED + tensor("output", "b"),
        [ONE, step("stream", {"x": "x"}, {"y": "b"})],
        "decoupled",
    ),
}


@pytest.mark.parametrize("row", ENSEMBLES)
def test_an_ensemble(oracle, row):
    header, steps, mention = ENSEMBLES[row]
    name = f"e{next(numbers)}"
    if not (oracle.repository / "plain").exists():
        write_tree(oracle.repository, STEPS)
    write_tree(oracle.repository, ensemble(name, header, *(s.replace("SELF", name) for s in steps)))
    assert_both_say(oracle, name, mention)


@pytest.mark.parametrize("name", [".hidden", "1", "a+b=c,d@e%f:g", "[a]*!~{b}#"])
def test_unusual_names_that_work(oracle, name):
    write_tree(oracle.repository, zeros_model(name, PLAIN))
    assert_both_say(oracle, name, None)


def test_an_ensembles_version_directory_is_never_opened(oracle):
    files = ensemble("suffixed", BATCHED, ONE.replace("plain", "only")) | zeros_model("only", PLAIN)
    files["suffixed/2_old"] = None
    write_tree(oracle.repository, files)
    assert_both_say(oracle, "suffixed", None)
