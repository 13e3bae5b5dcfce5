"""The models' tables of a deployment file. tests/director has its instances and profiles."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import SAMPLES, write_tree
from triton_runtime.base.errors import Error
from triton_runtime.deployment import INSTALLED, Mode, ModelOptions
from triton_runtime.deployment.export import bundled_files
from triton_runtime.deployment.file import read_file
from triton_runtime.deployment.locations import BUNDLED
from triton_runtime.models.store.records import Choices
from triton_runtime.server.model_set.repository import ServedRepository

SAMPLE = (SAMPLES / "deployment-1.toml").read_text()


def read(root, content):
    return read_file(write_tree(root, {"d.toml": content}) / "d.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_format_1_opens_however_it_was_saved(tmp_path, encoding):
    found = read(tmp_path, SAMPLE.replace("\n", "\r\n").encode(encoding))
    assert (found.mode, found.listen.port) == (Mode.RUN, 8100)
    assert [(one.name, one.location, one.choices) for one in found.sources] == [
        ("embed", "hf://intfloat/e5-small-v2@main", Choices("embedding", "onnx", "int8", "mean")),
        ("chat", str(tmp_path / "chat"), Choices()),
        (None, "hf://org/ranker", Choices()),
    ]
    prompts = {"query": "query: ", "document": "passage: "}
    arguments = {"max_model_len": 4096, "enforce_eager": True}
    assert found.models == {
        "embed": ModelOptions(128, prompts, "document", count=2),
        "chat": ModelOptions(arguments=arguments, load_on_demand=True, idle_seconds=300),
        "ranker": ModelOptions(count=1),
    }
    assert [found.always_loads(name) for name in found.models] == [True, False, True]


def test_a_file_that_names_no_model_takes_those_beside_it_or_else_the_installed(tmp_path):
    assert read(tmp_path, "").sources == (INSTALLED,)
    (tmp_path / "models").mkdir()
    assert [source.path for source in read(tmp_path, "").sources] == [tmp_path / "models"]
    assert len(read(tmp_path, 'sources = ["hf://a/b"]').sources) == 1


def test_a_record_of_served_models_in_format_1_opens(tmp_path):
    deployment = read(tmp_path, SAMPLE)
    deployment.state.mkdir()
    shutil.copy(SAMPLES / "served-repository-1.json", deployment.state / "repository.json")
    record = ServedRepository(deployment).records["embed"]
    assert (record.hub_id, list(record.large_files)) == ("intfloat/e5-small-v2", ["1/model.onnx"])


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("precision =", "precison =", 9, "Did you mean precision?"),
        ('"int8"', '"int3"', 9, 'models.embed.precision: it is "int3". Use '),
        ('"embedding"', '"embed it"', 7, "models.embed.task: it is"),
        ("count = 2", "count = 0", 14, "Use a number from 1 to 256"),
        ("count = 2", 'count = "2"', 14, "with no quotes"),
        ("= 128", "= 1.5", 11, "Use a number from 8"),
        ('{ query = "query: ", document = "passage: " }', '"query: "', 12, "Use a table"),
        ("max_model_len = 4096", "since = 2026-01-01", 18, "the engine's arguments"),
        ("load_on_demand = true", "", 20, "Add load_on_demand = true"),
        ("count = 1", 'precision = "int8"', 23, "Give this table a source"),
        ("[models.ranker]", "[models.bge-v1.5]", 22, 'write [models."bge-v1.5"]'),
        ("[models.ranker]", '[models."a b"]', 22, "unsafe for Triton"),
        ("[models.ranker]", "[models.embed]", 22, "Keep only one"),
        ("[models.ranker]", "[[models]]", 22, "not valid TOML"),
        ("[models.ranker]", "[model.ranker]", 22, "Did you mean models?"),
        ("[models.ranker]", "[profiles.p]", 22, "this is for a file with instances"),
    ],
)
def test_a_fault_gets_its_line_key_and_fix(tmp_path, old, new, line, said):
    with pytest.raises(Error) as caught:
        read(tmp_path, SAMPLE.replace(old, new))
    lines = str(caught.value).splitlines()
    assert any(f"d.toml:{line}: " in one and said in one for one in lines), lines


@settings(max_examples=300)
@given(st.integers(0, len(SAMPLE)), st.integers(0, 20), st.text('[]{}=".,#\n0a\\', max_size=5))
def test_any_edit_is_read_or_refused_by_line(tmp_path_factory, start, length, text):
    root = tmp_path_factory.getbasetemp() / "edited-tables"
    try:
        outcome = read(root, SAMPLE[:start] + text + SAMPLE[start + length :]).sources
    except Error as error:
        outcome = all(line.startswith(f"{root}/d.toml:") for line in str(error).splitlines())
    assert outcome


@settings(max_examples=100)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_a_bundle_keeps_any_prompt_as_it_is(tmp_path_factory, prompt):
    root = tmp_path_factory.getbasetemp() / "bundled-tables"
    escaped = "".join(f"\\U{ord(character):08x}" for character in prompt)
    original = read(root, SAMPLE.replace("passage: ", escaped))
    bundled = read(root, bundled_files(original, original.models)[BUNDLED])
    assert bundled.models["embed"].prompts["document"] == prompt
    assert (bundled.models, bundled.listen) == (original.models, original.listen)
    assert [source.location for source in bundled.sources] == ["chat", "embed", "ranker"]


def test_a_bundle_leaves_out_the_secrets_from_beside_the_file(tmp_path):
    variables = "HF_TOKEN=not-for-a-bundle\nTRITON_HANG_TIMEOUT=30\n"
    write_tree(tmp_path, {"config/triton-defaults.env": variables})
    content = b"".join(bundled_files(read(tmp_path, SAMPLE), []).values())
    assert (b"TRITON_HANG_TIMEOUT" in content, b"not-for-a" in content) == (True, False)
