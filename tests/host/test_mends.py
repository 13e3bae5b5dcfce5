"""Which of NVIDIA's files we change, and how little. tests/backends shows that the changes work."""

import pytest

from triton_runtime.base.errors import Error
from triton_runtime.host import mends, pytriton

STUBS = sorted(pytriton.find_root().glob("python_backend_stubs/*/triton_python_backend_stub"))


def test_the_two_stubs_of_each_python_differ_in_five_item_sizes():
    assert len(STUBS) == len(mends.STUBS) == 6
    for stub in STUBS:
        old, new = (mends.mended_stub("stub", stub.read_bytes(), major) for major in (1, 2))
        assert len(old) == stub.stat().st_size
        changed = [at for at, (one, other) in enumerate(zip(old, new, strict=True)) if one != other]
        assert [(old[at - 1 : at + 1], new[at]) for at in changed] == [(b"\x40\x20", 0x28)] * 5


def test_a_file_that_the_table_lacks_is_refused():
    other = STUBS[0].read_bytes() + b"\0"
    with pytest.raises(Error, match=r"^my stub has the SHA-256 \w{64}.*nvidia-pytriton 0\.7\.0"):
        mends.mended_stub("my stub", other, 2)
    with pytest.raises(Error, match="my library has the SHA-256"):
        mends.mended_library("my library", other)


def test_a_python_with_no_stub_is_told_which_have_one(monkeypatch):
    monkeypatch.setattr(pytriton, "PYTHON", "3.14")
    with pytest.raises(Error, match=r"no stub for Python 3\.14.*3\.11 to 3\.13"):
        pytriton.require_supported_python(pytriton.find_root())
