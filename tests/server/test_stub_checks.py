"""The faults with which Triton hangs, or is ready and cannot answer."""

import shutil

import pytest

from support import python_model, write_tree

MIB = 2**20


@pytest.fixture
def backend(host):
    source = (host.prefix / "backends/python").resolve()
    copy = shutil.copytree(source, host.root / "backends/python", symlinks=True)
    for path in (copy, *copy.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755)
    host.variables["TRITON_BACKEND_DIR"] = copy.parent
    host.preflight()
    return copy


def with_shm(size):
    return ("bwrap", "--dev-bind", "/", "/", "--size", str(size), "--tmpfs", "/dev/shm")


def test_a_stub_that_cannot_start(host, backend):
    (backend / "stub-env/bin/triton_python_backend_stub").unlink()
    assert "triton_python_backend_stub cannot start" in host.preflight(1)["error"]
    host.add(python_model("m", "x"))
    assert "cannot start" in host.run("triton-serve", status=1).stderr
    host.preflight(TRITON_SKIP_STUB_CHECK=1)


def test_a_numpy_that_is_missing_or_too_new(host, backend):
    newer = write_tree(host.root / "newer", {"numpy/__init__.py": "__version__ = '2.1.0'"})
    host.preflight(PYTHONPATH=newer)
    (backend / "stub-env/python-path.txt").write_text(str(newer))
    host.preflight()
    (backend / "stub-env/bin/numpy2").unlink()  # As with a server from an image.
    assert "has numpy 2.1.0, with which every answer fails" in host.preflight(1)["error"]
    (backend / "stub-env/python-path.txt").unlink()
    assert "No module named 'numpy'" in host.preflight(1)["error"]


def test_shared_memory_must_hold_every_instance_and_should_hold_more(host):
    assert "/dev/shm" not in host.preflight(under=with_shm(1024 * MIB))["said"]
    assert "warning: /dev/shm has 64.0 MiB free" in host.preflight(under=with_shm(64 * MIB))["said"]
    read_only = (*with_shm(MIB), "--remount-ro", "/dev/shm")
    assert "read-only" in host.preflight(1, under=read_only)["error"]

    model = python_model("m", "x")
    host.add(model | {"m/config.pbtxt": model["m/config.pbtxt"].replace("count: 1", "count: 3")})
    larger = f"python:shm-default-byte-size={32 * MIB}"
    refused = host.run(
        "triton-serve", status=1, under=with_shm(64 * MIB), TRITON_BACKEND_CONFIG=larger
    )
    assert "the stubs need 96.0 MiB" in refused.stderr
