"""The parts of the build jobs that a good build never exercises."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

from support import run, write_tree
from triton_build import BuildError, conda_download, elf, loader, merge, placeholders, wheel
from triton_dev import pins


def test_files_collide_even_with_equal_bytes(tmp_path):
    packages = [write_tree(tmp_path / name, {"a/x": "same", "y": "same"}) for name in "pq"]
    with pytest.raises(BuildError, match=r"p/a/x and .*q/a/x\n.*p/y and .*q/y\n"):
        merge.build(tmp_path / "out", list(map(str, packages)))


def test_a_package_given_twice_counts_once_and_nix_support_is_dropped(tmp_path):
    package = str(write_tree(tmp_path / "p", {"x": "", "nix-support/a": ""}))
    merge.build(tmp_path / "out", [package, package])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["x"]


def test_every_missing_library_is_reported(tmp_path):
    for name in ("first", "second"):
        shutil.copy("/bin/bash", tmp_path / name)
    needed = ", ".join(elf.read(Path("/bin/bash")).needed)
    with pytest.raises(BuildError, match=f"first needs {needed}\n  second needs {needed}\n"):
        elf.relocate(tmp_path, elf.Toolchain(["false"], "loader", []))


def test_a_placeholder_keeps_its_length_in_a_binary():
    content = b"\0/long/prefix/a:/long/prefix/b\0rest"
    filled = placeholders.fill_placeholder(content, b"/long/prefix", b"/out", binary=True)
    assert filled == b"\0/out/a:/out/b" + b"\0" * 17 + b"rest"
    assert len(filled) == len(content)


def test_sealing_moves_no_byte_and_notices_a_changed_loader(tmp_path):
    host = Path("/lib64", loader.LOADER)
    sealed = Path(shutil.copy(host, tmp_path))
    loader.seal(sealed)
    assert sealed.stat().st_size == host.stat().st_size
    run(host, "/bin/true")
    assert "libc.so.6: cannot open" in run(sealed, "/bin/true", status=127).stderr
    with pytest.raises(BuildError, match="to seal"):
        loader.seal(sealed)


def test_a_wheel_gets_links_to_its_siblings_and_keeps_its_own_files(tmp_path):
    name = "a-1-py3-none-any.whl"
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("lib/own.so", "a's")
        archive.writestr("a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("a-1.dist-info/RECORD", "")
    other = write_tree(tmp_path / "b", {"lib/own.so": "b's", "lib/b.so": "b's", "lib/b.h": ""})
    tools = {"patchelf": ["false"], "loader": "", "libraries": []}

    def build(out, pattern):
        named, archive = str(tmp_path / out / name), str(tmp_path / "archive")
        (tmp_path / out).mkdir()
        wheel.build(tmp_path / out, archive, named, tools, [str(other)], [], [], [pattern])

    build("a", "lib/*.so")
    found = {path.name: path.read_text() for path in (tmp_path / "a/lib").iterdir()}
    assert found == {"own.so": "a's", "b.so": "b's"}
    with pytest.raises(BuildError, match="Drop it from siblings"):
        build("mistaken", "lib64/b.so")


@pytest.mark.slow
def test_the_nixpkgs_base_finds_a_conda_package_by_its_name(tmp_path):
    pin = next(p for p in pins.read(pins.CPU_TORCH)["packages"] if p["file"].startswith("filelock"))
    certificates = os.environ.get("SSL_CERT_FILE") or "/etc/ssl/certs/ca-certificates.crt"
    conda_download.build(tmp_path / "file", pin["subdir"], pin["file"], certificates)
    assert pins.matches(tmp_path / "file", pin)
