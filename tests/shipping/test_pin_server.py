"""`triton-runtime pin server` on small images."""

import gzip
import json
import os
import tracemalloc
from pathlib import Path

import pytest

from support import SAMPLES, run, snapshot, wait_for, write_tree
from support.commands import User
from support.images import HOME, RESOURCE, SYSTEM, Hard, compile_part, ngc_layers, write_layout
from support.nix import copy_checkout, nix
from support.remotes import Reply, listening
from triton_runtime.shipping.images.layers import ZSTD
from triton_runtime.shipping.images.source import ImageSource
from triton_runtime.shipping.pin.filesystem import Filesystem

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return ngc_layers(tmp_path_factory.mktemp("parts"))


class Pinner(User):
    def __init__(self, root):
        super().__init__(root, PATH=os.environ["PATH"])
        own = {"nix/image.nix": "", "pkgs/triton-onnxruntime-backend.nix": "", ".flox/pkgs": None}
        self.checkout = write_tree(root / "checkout", own)
        self.file = self.checkout / "nix/pins/server.json"

    def pin(self, *arguments, **options):
        return self.run("pin", "server", *arguments, "--checkout", self.checkout, **options)

    def contents(self):
        pin = json.loads(self.file.read_text())
        return {key: pin[key] for key in ("version", "backends", "runtime", "groups")}

    def flox_entries(self):
        return sorted(path.stem for path in (self.checkout / ".flox/pkgs").iterdir())


@pytest.fixture
def user(tmp_path):
    return Pinner(tmp_path)


def test_each_package_takes_only_what_it_needs_and_shares_the_rest(user, layers):
    user.pin(write_layout(user.root / "an image", layers))
    pin = user.contents()
    assert pin["backends"] == {
        "onnxruntime": "triton-onnxruntime-backend-nvidia",
        "pytorch": "triton-pytorch-backend",
        "tensorrt": "triton-tensorrt-backend",
    }
    names = {group: {Path(p).name for p in own["files"]} for group, own in pin["groups"].items()}
    assert names["onnxruntime+pytorch+tensorrt"] == {"libnvinfer.so.10", RESOURCE}
    assert names["tensorrt"] == {"libtriton_tensorrt.so", "trtexec"}
    assert names["pytorch"] == {"libtriton_pytorch.so"}
    assert names[".server"] == {"tritonserver", "TRITON_VERSION", "LICENSE"}
    assert "libcuda" not in user.file.read_text()

    assert user.flox_entries() == ["triton-onnxruntime-backend-nvidia", "triton-pytorch-backend"]
    user.pin(user.root / "an image", "--skip", "pytorch")
    assert user.flox_entries() == ["triton-onnxruntime-backend-nvidia"]
    user.pin("--default")
    assert (user.flox_entries(), user.file.exists()) == ([], False)


def test_cudnn_comes_with_the_provider_that_opens_it_by_name(user, layers, tmp_path):
    homes = {"libonnxruntime_providers_cuda.so": f"{HOME}/backends/onnxruntime"}
    homes |= dict.fromkeys(("libcudnn.so.9", "libcudnn_ops.so.9"), SYSTEM)
    more = {f"{homes[n]}/{n}": compile_part(tmp_path, n, 3) for n in homes}
    user.pin(write_layout(user.root / "image", [*layers, more]))
    assert homes.keys() <= {
        Path(path).name for path in user.contents()["groups"]["onnxruntime"]["files"]
    }


def test_an_interrupted_pull_keeps_its_layers(user, layers):
    layout = write_layout(user.root / "layout", layers)
    manifest = json.loads((layout / "index.json").read_bytes())["manifests"][0]

    def blob(digest):
        return (layout / "blobs" / digest.replace(":", "/")).read_bytes()

    *earlier, last = (layer["digest"] for layer in json.loads(blob(manifest["digest"]))["layers"])

    def registry(request):
        if "/manifests/" in request.path:
            return Reply(200, blob(manifest["digest"]), {"content-type": manifest["mediaType"]})
        return Reply(
            200, blob(request.path.rpartition("/")[2]) if "/blobs/" in request.path else b""
        )

    def cut_off(request, answer):
        if not request.is_for(last):
            return answer(request)
        wait_for(lambda: len(list(user.root.rglob("pull-*/blobs/*/*"))) >= len(earlier))
        return Reply(404)

    with listening(registry) as server:
        reference, server.fault = f"{server.url.removeprefix('http://')}/triton:1", cut_off
        user.pin(reference, status=1)
        server.fault = None
        user.pin(reference)
    assert [len(server.downloads(digest)) for digest in earlier] == [1] * len(earlier)
    assert json.loads(user.file.read_bytes())["digest"] == manifest["digest"]
    assert not list(user.root.rglob("pull-*/blobs"))


def test_every_form_of_an_image_gives_the_same_files(user, layers):
    layout = write_layout(user.root / "layout", layers)
    user.pin(f"oci:{layout}:26.02-py3")
    expected, saved = user.contents(), user.root / "saved.tar"
    run("skopeo", "copy", f"oci:{layout}", f"docker-archive:{saved}:example/triton:1")
    run("tar", "-C", layout, "-cf", user.root / "oci.tar", ".")
    (user.root / "saved.tgz").write_bytes(gzip.compress(saved.read_bytes(), 1))
    run(
        "skopeo",
        "copy",
        "--dest-compress-format=zstd",
        f"docker-archive:{saved}",
        f"oci:{user.root}/zstd",
    )
    assert any(blob.read_bytes().startswith(ZSTD) for blob in user.root.glob("zstd/blobs/*/*"))
    for name in ("zstd", "saved.tar", "saved.tar:1", "oci.tar", "saved.tgz"):
        user.file.unlink()
        user.pin(user.root / name)
        assert user.contents() == expected
    assert "Its tags are: 26.02-py3" in user.pin(f"{layout}:other", status=1).stderr


CHANGES = {
    "is not Triton": {f"{HOME}/.wh.bin": b""},
    "no x86-64 program": {f"{HOME}/bin/tritonserver": b"\x7fELF, they said"},
    "Use release 24.11 or later": {f"{HOME}/TRITON_VERSION": b"2.41.0"},
    "has no Python backend": {f"{HOME}/backends/.wh.python": b""},
    "libtriton_tensorrt.so needs libnvinfer.so.10": {f"{SYSTEM}/.wh.libnvinfer.so.10.15.1": b""},
    "or --skip tensorrt": {f"{SYSTEM}/libnvinfer.so.10": Path("libnvinfer.so.10")},
    "needs libc.so.6": {f"{SYSTEM}/.wh.libc.so.6": b""},
    "leaves the image": {"opt/../../escaped": b"x"},
    "is a hard link to nothing": {"stolen": Hard("/etc/passwd")},
}


@pytest.mark.parametrize("message", CHANGES)
def test_what_is_wrong_with_an_image_is_named_and_the_last_pin_stays(user, layers, message):
    write_tree(user.checkout, {"nix/pins/server.json": "the last"})
    layout = write_layout(user.root / "image", [*layers, CHANGES[message]])
    before = snapshot(user.checkout)
    assert message in user.pin(layout, status=1).stderr
    assert snapshot(user.checkout) == before


def test_a_stub_for_another_python(user, layers):
    compile_part(user.root, "libpython3.10.so.1.0", 3)
    stub = compile_part(user.root, "stub", 3, "libpython3.10.so.1.0")
    change = {f"{HOME}/backends/python/triton_python_backend_stub": stub}
    layout = write_layout(user.root / "image", [*layers, change])
    assert "is for Python 3.10" in user.pin(layout, status=1).stderr


def test_damage_another_architecture_and_what_is_no_image(user, layers):
    foreign = write_layout(user.root / "arm", layers[1:2], architecture="arm64")
    assert "is for linux/arm64" in user.pin(foreign, status=1).stderr
    layout = write_layout(user.root / "image", layers)
    for blob in sorted((layout / "blobs/sha256").iterdir()):
        whole = blob.read_bytes()
        for damaged in (whole[:-9], whole[:4] + bytes([whole[4] ^ 1]) + whole[5:]):
            blob.write_bytes(damaged)
            assert "is damaged" in user.pin(layout, status=1).stderr
        blob.write_bytes(whole)
    for source, message in {
        blob.parent: "neither index.json nor manifest.json",
        layout / "index.json": "is not an image",
        user.root / "absent.tar": "neither a path that exists",
        "nvidia/tritonserver:26.02-py3": "set TRITON_IMAGE_REGISTRY",
    }.items():
        assert message in user.pin(source, status=1).stderr
    assert "Did you mean pytorch?" in user.pin(layout, "--skip", "torch", status=1).stderr
    assert "either SOURCE or --default" in user.pin(status=2).stderr
    assert not user.file.exists()


def test_links_stay_inside_the_image(user, layers):
    outside = write_tree(user.root / "outside", {"secret": "the host's"})
    backend = f"{HOME}/backends/pytorch"
    links = {f"{backend}/leak": outside / "secret", "door": outside, "up": Path("../../../..")}
    through = {"door/planted": b"x", f"up{outside}/planted": b"x"}
    user.pin(write_layout(user.root / "image", [*layers, links, through]))
    assert [path.name for path in outside.iterdir()] == ["secret"]
    assert "leak" not in user.file.read_text()


def test_a_large_file_is_never_in_memory(tmp_path):
    layout = write_layout(tmp_path / "image", [{"large.so": b"\x7fELF" + bytes(2**27)}])
    tracemalloc.start()
    with ImageSource.parse(str(layout)).open(tmp_path, {}) as image:
        size = Filesystem(image, tmp_path).file("/large.so").size
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (size, peak < 2**23) == (2**27 + 4, True)


def test_format_1_evaluates(tmp_path):
    checkout = copy_checkout(tmp_path)
    write_tree(checkout, {"nix/pins/server.json": (SAMPLES / "server-pin-1.json").read_text()})
    names = nix("nix-instantiate", checkout, "-A", "triton-tensorrt-backend", "-A", "triton-env")
    assert "triton-tensorrt-backend-2.66.0.drv" in names.stdout
