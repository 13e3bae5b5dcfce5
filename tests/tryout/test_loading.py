"""`check --load`, with the real server."""

import json

import pytest

from support import python_code, python_model, run, user_environment, vector_config, write_tree
from support.checking import check_load, ensemble, step, tensor, zeros_model
from support.hosts import Host

SEQUENCE = """sequence_batching { control_input { name: "id"
  control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_%s } } }"""
CALLING = """
class TritonPythonModel(TritonPythonModel):
    def execute(self, requests):
        asked = {"requested_output_names": ["OUTPUT0"], "inputs": requests[0].inputs()}
        call = triton.InferenceRequest(model_name="sound", **asked)
        return [call.exec()]
"""
VECTORS = tensor("input", "INPUT0", "-1") + tensor("output", "OUTPUT0", "-1")


def example(name, datatype="FP32", data=((1, 2),), **more):
    request = {"name": "INPUT0", "datatype": datatype, "shape": [1, 2], "data": data}
    return {f"{name}/example.json": json.dumps({"inputs": [request], **more})}


def sequence_models():
    files = {}
    for kind in ("UINT64", "STRING"):
        files |= zeros_model(f"sequence_{kind}", vector_config("python") + SEQUENCE % kind)
    maps = {"INPUT0": "INPUT0"}, {"OUTPUT0": "OUTPUT0"}
    return files | ensemble(
        "over_sequence", f"max_batch_size: 4 {VECTORS}", step("sequence_UINT64", *maps)
    )


@pytest.fixture(scope="module")
def said(triton_env, tmp_path_factory):
    root = tmp_path_factory.mktemp("loading")
    halves = tensor("input", "a", "2", "FP16") + tensor("input", "b", "2", "BF16")
    files = {
        **python_model("sound", "x"),
        **python_model("bad_import", "x", "import no_such_package"),
        **python_model("bad_request", "x + {}['café']"),
        **python_model("crash_loading", "x", "import ctypes; ctypes.string_at(0)"),
        **python_model("crash_answering", "ctypes.string_at(0)", "import ctypes"),
        **python_model("exits", "x", "import os; os._exit(3)"),
        **python_model("hang_loading", "x", "import time; time.sleep(999)"),
        **python_model("hang_answering", "time.sleep(999)", "import time"),
        **python_model("needs_length", "x[:, [100]]"),
        **python_model("plain_example", "x")
        | example("plain_example", outputs=[{"name": "OUTPUT0"}]),
        **python_model("wrong_answer", "x * 2")
        | example("wrong_answer", outputs={"OUTPUT0": [1.0, 2.0]}),
        **python_model("other_output", "x") | example("other_output", outputs={"y": [1.0]}),
        **python_model("no_datatype", "x") | example("no_datatype", inputs=[{"name": "INPUT0"}]),
        **python_model("bad_datatype", "x") | example("bad_datatype", "float32"),
        **python_model("bad_data", "x") | example("bad_data", data=["a", None]),
        **python_model("bad_parameter", "x") | example("bad_parameter", parameters={"a": [1]}),
        **python_model("unreadable", "x") | {"unreadable/config.pbtxt": "backend: python"},
        **python_model("calls", "x") | {"calls/1/model.py": python_code("x") + CALLING},
        **zeros_model("halves", f'backend: "python" {halves} {tensor("output", "y", "2", "FP16")}'),
        **sequence_models(),
    }
    return check_load(triton_env, write_tree(root / "models", files), root, "--timeout=6")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("sound", ["answered OUTPUT0 [1, 1]"]),
        ("bad_import", ["failed while loading: ModuleNotFoundError", "bad_import/1/model.py(3)"]),
        ("bad_request", ["failed on a made-up request: KeyError: ", "bad_request/1/model.py(8)"]),
        ("crash_loading", ["crashed while loading: Segmentation fault", 'model.py", line 3']),
        ("crash_answering", ["crashed on a made-up request: Segm", 'model.py", line 8']),
        ("exits", ["crashed while loading: its process ended"]),
        ("hang_loading", ["hung while loading, for 6 s", 'model.py", line 3']),
        ("hang_answering", ["hung on a made-up request", 'model.py", line 8']),
        ("needs_length", ["answered"]),
        ("plain_example", ["answered [1, 2] -> [1.0, 2.0]"]),
        ("wrong_answer", ["failed on its example.json: its OUTPUT0 is [2.0, 4.0], where [1.0"]),
        ("other_output", ["failed on its example.json: it has no output 'y'. Use OUTPUT0"]),
        ("no_datatype", ["failed", "no_datatype/example.json: inputs.0.datatype: Field required"]),
        ("bad_datatype", ["failed on its example.json", "'float32' is no datatype. Use BYTES"]),
        ("bad_data", ["failed on its example.json", "its data is not FP32"]),
        ("bad_parameter", ["failed on its example.json", "example.json: parameters.a"]),
        ("unreadable", ["skipped", "error: backend cannot be python"]),
        ("calls", ["answered"]),
        ("halves", ["answered y [2]"]),
        ("sequence_UINT64", ["answered"]),
        # It gets a string as its id. Triton 2.51 then miscounts that control, for any client.
        ("sequence_STRING", ["failed", "number of string elements 2 for inference input 'id'"]),
        ("over_sequence", ["answered"]),
    ],
)
def test_each_model_gets_its_verdict_whatever_the_others_do(said, name, words):
    assert said[name].startswith(words[0]), said[name]
    assert [word for word in words if word not in said[name]] == [], said[name]


def test_a_plain_check_says_what_it_could_not_judge(triton_env, tmp_path):
    completing = python_code("x") + "\n    def auto_complete_config(config): ...\n"
    write_tree(tmp_path / "models", python_model("m", "x") | {"m/1/model.py": completing})
    checking = (triton_env / "bin/triton-runtime", "check", tmp_path / "models")
    lines = run(*checking, env=user_environment(tmp_path)).stdout.splitlines()
    assert lines == [
        "Reading cannot fully judge 'm', as its code may complete its config.",
        "Checked 1 model: no errors and no warnings. --load tries each in Triton.",
    ]
    found = json.loads(run(*checking, "--json", env=user_environment(tmp_path)).stdout)
    assert (list(found["unjudged"]), found["loads"]) == (["m"], None)


def test_triton_test_asks_a_sequence_model_in_a_sequence(triton_env, tmp_path):
    with Host(triton_env, tmp_path) as host:
        host.add(sequence_models())
        host.serve()
        assert "OUTPUT0" in host.run("triton-test", "smoke", "-m", "over_sequence").stdout
        host.run("triton-test", "bench", "-m", "sequence_UINT64", "-n", "9", "--concurrent", "3")
        host.run("triton-infer", "-m", "sequence_UINT64", "[1]")
