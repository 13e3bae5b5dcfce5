"""Files as people save them: repaired by --fix, or served as they are through a view."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import echo, python_code, snapshot, user_environment, vector_config, write_tree
from support.checking import STOCK, ensemble, graph, judge, step, tensor
from support.servers import serving
from triton_runtime.base.errors import Error
from triton_runtime.repository.check import report
from triton_runtime.repository.check.fix import fix

CLEAN = vector_config("python") + 'parameters { key: "\u201ckept\u201d\xa0" } # \u201ckept\u201d\n'
IO = {"data_type": "TYPE_FP32", "dims": [-1]}
JSON = {
    "backend": "python",
    "maxBatchSize": 4,
    "input": [{"name": "INPUT0", **IO}],
    "output": [{"name": "OUTPUT0", **IO}],
}
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf16": CLEAN.encode("utf-16"),
    "utf16_big_endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "curly": CLEAN.replace('"python"', "\u201cpython\u201d").encode(),
    "half_curly": CLEAN.replace('"INPUT0"', '"INPUT0\u201d').encode(),
    "windows_curly": CLEAN.encode().replace(b'"python"', b"\x93python\x94"),
    "no_break": CLEAN.replace("dims: ", "dims:\xa0").encode(),
    "all_at_once": CLEAN.replace(': "python"', ":\xa0\u201cpython\u201d").encode("utf-16"),
    "json": json.dumps(JSON).encode("utf-8-sig"),
}


def model(name):
    return {f"{name}/config.pbtxt": SAVED[name], f"{name}/1/model.py": python_code("x")}


def repair(root):
    return fix(report.check(root / "r", STOCK, None), root / "originals")


@pytest.mark.parametrize("name", SAVED)
def test_fix_restores_the_text_and_keeps_the_original(tmp_path, name):
    config = write_tree(tmp_path / "r", model(name)) / name / "config.pbtxt"
    config.chmod(0o640)
    assert not judge(tmp_path / "r")[0]
    assert repair(tmp_path)
    assert judge(tmp_path / "r") == (True, "Checked 1 model: no errors and no warnings.")
    assert name == "json" or config.read_text() == CLEAN
    assert config.stat().st_mode & 0o777 == 0o640
    assert [p.read_bytes() for p in tmp_path.glob(f"originals/*/{name}/config.pbtxt")] == [
        SAVED[name]
    ]
    assert not repair(tmp_path)


def test_fix_moves_an_artifact_with_its_data_and_makes_an_ensembles_version(tmp_path):
    header = tensor("input", "x") + tensor("output", "y")
    files = ensemble("e", header, step("onnx", {"x": "x"}, {"y": "y"}))
    del files["e/1"]
    files |= {"python/config.pbtxt": CLEAN, "python/model.py": python_code("x"), "python/3": None}
    write_tree(tmp_path / "r", files | {"onnx": None})
    network = graph("(float[4] x) => (float[4] y) { y = Mul(x, w) }")
    network.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, "float32"), "w"))
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(network, tmp_path / "r/onnx/model.onnx", **options)

    assert repair(tmp_path)
    assert judge(tmp_path / "r")[0]
    placed = sorted(str(path.relative_to(tmp_path / "r")) for path in tmp_path.glob("r/*/[13]/*"))
    assert placed == ["onnx/1/model.onnx", "onnx/1/w.bin", "python/3/model.py"]


@pytest.mark.parametrize(
    "files",
    [
        {"m/model.py": "", "m/model.pt": "x"},
        {"m/model.py": "", "m/v1/model.py": ""},
        {"m/config.pbtxt": CLEAN, "m/model.py": "", "m/1": None, "m/2": None},
        {"m/real.py": "", "m/model.py": Path("real.py")},
        {"m/config.pbtxt": '{"bakend": "python"}', "m/1/model.py": ""},
        {".git/objects": None},
    ],
)
def test_fix_leaves_what_has_more_than_one_meaning(tmp_path, files):
    before = snapshot(write_tree(tmp_path / "r", files))
    assert not judge(tmp_path / "r")[0]
    assert not repair(tmp_path)
    assert snapshot(tmp_path / "r") == before


def test_fix_writes_through_no_link_and_keeps_no_original_inside(tmp_path):
    outside = write_tree(tmp_path, {"shared": SAVED["bom"]}) / "shared"
    before = snapshot(write_tree(tmp_path / "r", model("bom") | {"bom/config.pbtxt": outside}))
    with pytest.raises(Error, match="inside the repository"):
        fix(report.check(tmp_path / "r", STOCK, None), tmp_path / "r/originals")
    assert snapshot(tmp_path / "r") == before
    assert repair(tmp_path)
    assert outside.read_bytes() == SAVED["bom"]


def test_the_real_server_answers_through_a_view_and_no_file_changes(triton_env, tmp_path):
    files = {".ipynb_checkpoints/a": "", "lost+found": None, "@eaDir/a": None}
    for name in SAVED:
        files |= model(name)
    before = snapshot(write_tree(tmp_path / "r", files))
    with serving(
        triton_env, user_environment(tmp_path, TRITON_MODEL_REPOSITORY=tmp_path / "r")
    ) as client:
        assert [echo(client, name) for name in SAVED] == [[1, 2]] * len(SAVED)
    assert snapshot(tmp_path / "r") == before
    log = (tmp_path / "server.log").read_text()
    assert "bom/config.pbtxt:1: it starts with a byte order mark" in log
    assert "a clean view of" in log
