"""What is said, and where, beyond the verdict."""

import io
import os
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import write_tree
from support.checking import STOCK, ZEROS, ensemble, judge, step, tensor, zeros_model
from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.repository.check import report
from triton_runtime.repository.target import Target

PLAIN = 'backend: "python"\n' + tensor("input", "x") + tensor("output", "y")
with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
    archive.writestr(zipfile.ZipInfo("model/constants.pkl"), "")
TORCHSCRIPT = packed.getvalue()


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def findings(files, target=STOCK, root="r"):
    write_tree(Path("r"), files)
    return report.check(Path(root), target, None).findings


def test_every_fault_is_reported_at_once_with_its_line():
    config = """backend: "python"
        max_batchsize: 4
        input [
          { name: "x" data_type: type_fp32 dims: 4 },
          { name: "z" dtype: TYPE_BYTES
            dims: [0] }
        ]
        output { name: "y" data_type: TYPE_FP32 shape: 4 }
        dynamic_batching { preferred_batch_size: 8 }
    """
    files = zeros_model("a", config) | {"b/config.pbtxt": PLAIN, "b/1/model.py": "\ndef"}
    assert [(found.place, found.fix) for found in findings(files)] == [
        ("r/a/config.pbtxt:2", "Did you mean max_batch_size?"),
        ("r/a/config.pbtxt:4", "Did you mean TYPE_FP32?"),
        ("r/a/config.pbtxt:5", "Did you mean data_type?"),
        ("r/a/config.pbtxt:5", "Did you mean TYPE_STRING?"),
        ("r/a/config.pbtxt:6", "Use a size of at least 1, or -1 for any size."),
        ("r/a/config.pbtxt:8", "Did you mean dims?"),
        ("r/a/config.pbtxt:9", "Remove it, or raise max_batch_size."),
        ("r/b/1/model.py:2", "Correct it."),
    ]


def test_a_mismatch_shows_both_ends():
    header = tensor("input", "a") + tensor("output", "b", "6")
    files = zeros_model("m", PLAIN) | ensemble("e", header, step("m", {"x": "a"}, {"y": "b"}))
    assert list(map(str, findings(files))) == [
        "r/e/config.pbtxt:8: 'b' is FP32 [6] as output 'b' of e/config.pbtxt:3, but FP32 [4] as "
        "output 'y' of m/config.pbtxt:3. Make both ends agree, or add a step that converts it."
    ]


@pytest.mark.parametrize(
    ("backend", "artifact", "content"),
    [
        ('platform: "tensorrt_plan"', "model.plan", "x"),
        ('backend: "pytorch"', "model.pt", TORCHSCRIPT),
        ('platform: "tensorflow_savedmodel"', "model.savedmodel/saved_model.pb", "x"),
        ('backend: "vllm"', "model.json", '{"model": "org/llm"}'),
    ],
    ids=["tensorrt", "pytorch", "tensorflow", "vllm"],
)
def test_each_backend_needs_its_artifact(backend, artifact, content):
    config = PLAIN.replace('backend: "python"', backend)
    missing, not_installed = findings({"m/config.pbtxt": config, "m/1": None})
    assert (missing.is_error, missing.path) == (True, Path("r/m/1", artifact))
    assert (not_installed.is_error, "not installed" in not_installed.cause) == (False, True)
    assert findings({f"m/1/{artifact}": content}) == [not_installed]
    assert findings({f"m/1/{artifact}": ""})[0].cause == "it is empty."


@pytest.mark.parametrize("text", ["[]", "{", "[" * 100_000], ids=["list", "cut", "deep"])
def test_vllm_needs_a_json_object(text):
    (found,) = findings({"m/config.pbtxt": 'backend: "vllm"', "m/1/model.json": text}, Target())
    assert (found.is_error, "JSON" in found.cause) == (True, True)


def test_a_custom_backend_may_be_installed_beside_the_model_or_unknown():
    files = {"m/config.pbtxt": PLAIN.replace("python", "mine"), "m/1": None}
    assert [found.severity for found in findings(files)] == ["error"]
    assert [found.severity for found in findings({}, Target())] == ["warning"]
    assert findings({}, Target(backends={"mine": False})) == []
    assert findings({"m/1/libtriton_mine.so": "x"}) == []


@pytest.mark.parametrize(("root", "advice"), [("r/m", "/r."), ("r/m/1", "/r."), (".", "Use r as")])
def test_a_root_one_level_off_names_the_right_one(root, advice):
    (found,) = findings(zeros_model("m", PLAIN), root=root)
    assert advice in found.fix


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {"m/1/model.py": ZEROS + "    def auto_complete_config(c): return c"},
            "auto_complete_config",
        ),
        (zeros_model("m", PLAIN + "instance_group { kind: KIND_GPU }"), "needs a GPU"),
        (zeros_model("m", PLAIN + "version_policy { specific { versions: [1, 2] } }"), "names 2"),
        (
            zeros_model("m", PLAIN.replace('"y"', '"y" label_filename: "l"')) | {"m/l": "a\nb"},
            "2 labels",
        ),
        (
            zeros_model("m", PLAIN)
            | ensemble(
                "e",
                "max_batch_size: 2\n" + tensor("input", "a") + tensor("output", "b"),
                step("m", {"x": "a"}, {"y": "b"}),
            ),
            "any batch above 1 fails",
        ),
    ],
)
def test_what_depends_on_code_or_the_host_is_a_warning(files, words):
    (found,) = findings(files, Target(has_gpu=False))
    assert (found.severity, words in str(found)) == ("warning", True)


def test_an_absent_version_named_twice_is_an_error():
    """The server hangs on it, which is too slow a thing to ask it in every run."""
    (found,) = findings(
        zeros_model("m", PLAIN + "version_policy { specific { versions: [1, 2, 2] } }")
    )
    assert found.is_error


def test_no_model_code_runs():
    assert findings({"m/config.pbtxt": PLAIN, "m/1/model.py": f"open('ran', 'w')\n{ZEROS}"}) == []
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("#" * (MAX_TEXT_BYTES + 1), "4 MiB limit"),
        ("a {" * 100_000, "limit of 32"),
        ('{"a":' * 100_000, "JSON"),
    ],
    ids=["size", "nesting", "nested JSON"],
)
def test_a_config_past_a_limit_is_refused(config, words):
    (found,) = findings(zeros_model("m", config))
    assert words in found.cause


def test_a_flood_of_faults_is_cut_short():
    assert len(findings(zeros_model("m", "nonsense: 1\n" * 10_000))) == 50


def test_special_files_do_not_block():
    write_tree(Path("r"), {"a/1/model.py": ZEROS, "b/config.pbtxt": PLAIN, "b/1": None})
    os.mkfifo("r/a/config.pbtxt")
    os.mkfifo("r/b/1/model.py")
    assert [found.cause for found in findings({})] == ["it is not a regular file."] * 2


WORDS = re.findall(
    r'"[^"]*"|\w+|\S',
    PLAIN + ensemble("e", "", step("m", {"x": "a"}, {"y": "a"}))["e/config.pbtxt"],
)
ODDITIES = [
    '"\\0"',
    '"/"',
    '""',
    "-1",
    "9" * 30,
    "label_filename:",
    "default_model_filename:",
    "\udcff",
]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.integers(0, len(WORDS)), st.sampled_from([*WORDS, *ODDITIES, ""])), max_size=4
    )
)
def test_no_text_makes_the_check_raise(edits):
    words = list(WORDS)
    for position, word in edits:
        words[position : position + 1] = [word]
    write_tree(Path("r"), zeros_model("m", os.fsencode(" ".join(words))))
    passes, message = judge(Path("r"))
    assert passes == (": error: " not in message)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_that_we_do_not_read_is_named_as_the_fault(encoding):
    files = {"m/config.pbtxt": 'backend: "python"'.encode(encoding), "m/1/model.py": "x"}
    (found,) = findings(files, Target())
    assert (found.is_error, found.fix, found.repair) == (True, "Save it as UTF-8.", None)
