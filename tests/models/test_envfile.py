import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SAMPLES
from triton_runtime.base.errors import Error
from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.models.store import envfile

SAMPLE = SAMPLES / "env-file-1.env"
VARIABLES = {
    "TRITON_MODEL": "my-onnx-model",
    "TRITON_MODEL_REPOSITORY": "/data/it's models",
    "_TRITON_RESOLVED_PATH": "/data/it's models/my-onnx-model",
    "_TRITON_RESOLVED_VIA": "local",
    "_TRITON_BACKENDS_DETECTED": "onnx",
    "_TRITON_VERSIONS": "1,2",
}


def test_format_1_is_read_and_written(tmp_path):
    assert envfile.read(SAMPLE) == VARIABLES
    envfile.write(tmp_path / "env", VARIABLES)
    assert (tmp_path / "env").read_bytes() == SAMPLE.read_bytes()
    assert (tmp_path / "env").stat().st_mode & 0o777 == 0o600


def test_file_names():
    name = envfile.file_name("my-onnx-model", "/data/models", "my-onnx-model")
    assert name == "triton-model.my-onnx-model.ff311684f9b7.env"
    assert envfile.file_name("-Org/a -- b!", "r", "m").startswith("triton-model.Org-a-b.")


pieces = st.sampled_from([*"'\"\\$`# \t=;&", "$(id)", "\udcff"])
characters = st.characters(codec="utf-8", exclude_characters="\0\r\n")


@given(st.lists(pieces | characters).map("".join))
def test_we_and_bash_read_back_any_value(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "any.env"
    envfile.write(path, {"VALUE": value})
    assert envfile.read(path) == {"VALUE": value}
    bash = ["bash", "-c", 'source "$1"; printf %s "$VALUE"', "-", path]
    assert subprocess.check_output(bash) == os.fsencode(value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "  \n\n"])
def test_files_as_people_save_them(tmp_path, encoding, ending):
    (tmp_path / "env").write_bytes(SAMPLE.read_text().replace("\n", ending).encode(encoding))
    assert envfile.read(tmp_path / "env") == VARIABLES


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=b # note", "b"),
        ("A=b#c", "b#c"),
        ("A= # note", ""),
        ("  A = two words ", "two words"),
        (r'A="x\ty\"\q" # note', 'x\ty"\\q'),
        ("A=$(id)`id`$HOME", "$(id)`id`$HOME"),
    ],
)
def test_hand_written_lines(tmp_path, line, value):
    (tmp_path / "env").write_text(line)
    assert envfile.read(tmp_path / "env") == {"A": value}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("rm -r x", "not an assignment"),
        ("A='b", "open quote"),
        ("A=\u201cb\u201d", "curly quotes"),
        ("# format 2", "format 2 is unknown"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, complaint):
    (tmp_path / "env").write_text(f"B=1\n{line}\n")
    with pytest.raises(Error, match=f"env:2: .*{complaint}"):
        envfile.read(tmp_path / "env")


def test_what_is_no_text_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Error, match="not a regular file"):
        envfile.read(tmp_path / "pipe")
    (tmp_path / "huge").write_bytes(b"#" * (MAX_TEXT_BYTES + 1))
    with pytest.raises(Error, match="over the 4 MiB limit"):
        envfile.read(tmp_path / "huge")
