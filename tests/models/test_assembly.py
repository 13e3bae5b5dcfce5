import shutil
from pathlib import Path

import pytest
from google.protobuf import text_format

from support import installation, snapshot, write_tree
from triton_build import merge
from triton_runtime.base.errors import Error
from triton_runtime.models.assemble.backends import assemble_backends
from triton_runtime.models.assemble.models import assemble_models
from triton_runtime.repository.schema import schema

PYTHON_BACKEND = {
    "backends/python/libtriton_python.so": "library",
    "backends/python/triton_python_backend_stub": "stub",
    "backends/python/triton_python_backend_utils.py": "utils",
}
MODEL = {"share/models/a/config.pbtxt": "config", "share/models/a/1/model.onnx": "weights"}


def install(root, *packages):
    """Merge packages as Flox does, behind a link that keeps its name."""
    store = root / "store"
    store.mkdir(exist_ok=True)
    paths = [write_tree(store / str(len(list(store.iterdir()))), files) for files in packages]
    merged = store / f"env-{len(list(store.iterdir()))}"
    merge.build(merged, list(map(str, paths)))
    (root / "env").unlink(missing_ok=True)
    (root / "env").symlink_to(merged)
    return installation(root)


def names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize(
    ("other", "highest_link"),
    [
        ({"bin/x": ""}, "{top}"),
        ({"backends/b/model.py": "", "share/models/b/1/model.py": ""}, "{parent}/{name}"),
        ({"backends/python/extra": "", "share/models/a/1/extra": ""}, "{parent}/{name}/{file}"),
    ],
    ids=["parent is a link", "entry is a link", "entry is a directory of links"],
)
def test_each_shape_of_flox_merge(tmp_path, other, highest_link):
    installed = install(tmp_path, PYTHON_BACKEND | MODEL, other)
    for top, parent, name, file in [
        ("backends", "backends", "python", "libtriton_python.so"),
        ("share", "share/models", "a", "config.pbtxt"),
    ]:
        link = highest_link.format(top=top, parent=parent, name=name, file=file)
        assert (tmp_path / "env" / link).is_symlink()

    backends, models = assemble_backends(installed), assemble_models(installed)
    library = backends / "python/libtriton_python.so"
    assert library.read_text() == "library"
    assert library.resolve().parent == (backends / "python").resolve()
    assert (models / "a/config.pbtxt").read_text() == "config"
    assert (models / "a/1/model.onnx").samefile(tmp_path / "store/0/share/models/a/1/model.onnx")
    for path in other.keys() - {"bin/x"}:
        assert (tmp_path / "cache" / path.removeprefix("share/")).exists()

    before = snapshot(tmp_path / "cache")
    assemble_backends(installed)
    assemble_models(installed)
    assert snapshot(tmp_path / "cache") == before


def test_a_python_based_backend_gets_the_stub(tmp_path):
    project = {"mine/model.py": "code", "mine/utils/a.py": "", "fast/libtriton_fast.so": ""}
    before = snapshot(write_tree(tmp_path / "project/backends", project))
    backends = assemble_backends(install(tmp_path, PYTHON_BACKEND))
    assert (backends / "mine/triton_python_backend_stub").read_text() == "stub"
    assert (backends / "mine/triton_python_backend_utils.py").read_text() == "utils"
    assert (backends / "mine/utils/a.py").exists()
    assert (backends / "fast").resolve() == tmp_path / "project/backends/fast"
    assert snapshot(tmp_path / "project/backends") == before


def test_a_python_based_backend_needs_the_python_backend(tmp_path):
    with pytest.raises(Error, match=r"mine runs on .* Install triton-python-backend"):
        assemble_backends(install(tmp_path, {"backends/mine/model.py": ""}))


def test_packages_outrank_the_project_whose_models_are_live(tmp_path):
    write_tree(tmp_path / "project/models", {"a/config.pbtxt": "project", "b/1": None})
    models = assemble_models(install(tmp_path, MODEL))
    assert (models / "a/config.pbtxt").read_text() == "config"
    (tmp_path / "project/models/b/2").mkdir()
    assert names(models / "b") == ["1", "2"]


def test_upgrades_and_uninstalls_show(tmp_path):
    write_tree(tmp_path / "project/models", {"b/1": None})
    write_tree(tmp_path / "cache/models", {"downloaded/1": None})
    models = assemble_models(install(tmp_path, MODEL))
    assemble_models(install(tmp_path, MODEL | {"share/models/a/1/model.onnx": "newer"}))
    assert (models / "a/1/model.onnx").read_text() == "newer"
    shutil.rmtree(tmp_path / "project")
    assert names(assemble_models(install(tmp_path))) == ["downloaded"]


def test_what_is_no_model_is_left_out(tmp_path, caplog):
    clutter = {".git/1": None, "__pycache__/1": None, "README.md": "", "notes/a.txt": ""}
    write_tree(tmp_path / "project/models", clutter)
    installed = install(tmp_path, MODEL | {"share/models/hub/models--a--b/refs/main": ""})
    assert names(assemble_models(installed)) == ["a"]
    assert [record.args[0].name for record in caplog.records if record.levelno > 20] == ["notes"]


TEMPLATE = """name: "@MODEL_NAME@"  # ask someone@host.example
parameters { key: "engine" value { string_value: "@GPT_MODEL_PATH@" } }
parameters { key: "tokenizer" value { string_value: '@TOKENIZER_DIR@' } }
parameters { key: "worker" value { string_value: "@EXECUTOR_WORKER_PATH@" } }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_template_tokens_become_real_paths_that_stay_text(tmp_path, encoding):
    engine = write_tree(tmp_path / 'it\'s "é" \\n @MODEL_NAME@', {})
    files = {
        "config.pbtxt.template": TEMPLATE.replace("\n", "\r\n").encode(encoding),
        "config.pbtxt": "the template wins",
        "engine": engine,
        "tokenizer": engine,
    }
    source = write_tree(tmp_path / "project/models/llm", files)
    model = assemble_models(installation(tmp_path)) / "llm"
    config = text_format.Parse((model / "config.pbtxt").read_text(), schema().ModelConfig())
    assert config.name == "llm"
    assert {key: value.string_value for key, value in config.parameters.items()} == {
        "engine": str(engine),
        "tokenizer": str(engine),
        "worker": f"{tmp_path}/cache/backends/tensorrtllm/trtllmExecutorWorker",
    }
    assert names(model) == ["config.pbtxt", "engine", "tokenizer"]
    assert (source / "config.pbtxt").read_text() == "the template wins"


def test_all_faults_are_reported_and_nothing_changes(tmp_path):
    assemble_models(install(tmp_path, MODEL))
    before = snapshot(tmp_path / "cache")
    faulty = {
        "b/config.pbtxt.template": 'name: "@MODEL_NAM@"\nx: "@TOKENIZER_DIR@"',
        "c/config.pbtxt.template": "",
        "c/1/model.onnx": Path("/nowhere"),
        "d $(id)/1": None,
        "good/1": None,
    }
    write_tree(tmp_path / "project/models", faulty)
    with pytest.raises(Error) as raised:
        assemble_models(install(tmp_path))
    token, directory, link, name = str(raised.value).splitlines()
    assert token.endswith("template:1: @MODEL_NAM@ is not a token. Did you mean @MODEL_NAME@?")
    assert "template:2: @TOKENIZER_DIR@ needs" in directory
    assert "c/1/model.onnx is a broken link" in link
    assert "d $(id)" in name
    assert snapshot(tmp_path / "cache") == before


def test_the_cache_cannot_be_its_own_source(tmp_path):
    with pytest.raises(Error, match="both a source and the cache"):
        assemble_models(installation(tmp_path, FLOX_ENV_CACHE=str(tmp_path / "project")))


def test_a_packaged_models_labels_do_not_lead_out_of_it(tmp_path):
    """Triton refuses that from release 26.02."""
    files = {"config.pbtxt": 'output { label_filename: "labels.txt" }', "1": None}
    write_tree(tmp_path / "env/share/models/m", files | {"labels.txt": tmp_path / "elsewhere"})
    write_tree(tmp_path, {"elsewhere": "cat\n"})
    model = (assemble_models(installation(tmp_path)) / "m").resolve()
    assert (model / "labels.txt").resolve().parent == model
    assert (model / "labels.txt").read_text() == "cat\n"
