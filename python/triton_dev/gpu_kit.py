"""Pack what `scripts/test --gpu --beside PYTHON` needs on a host with no network and no Nix."""

import argparse
import shutil
import tarfile
import tempfile
from pathlib import Path

from triton_dev import CHECKOUT, bootstrap, pins
from triton_runtime.base.files import replacing, size_text
from triton_runtime.base.walk import with_steps

KIT = CHECKOUT / "dist/gpu-kit.tar.xz"
PYTHON = "3.12"
# We use only the binaries of the first and the messages of the second, which require nothing.
ALONE = ("nvidia-pytriton", "tritonclient")
TOOLS = ("poetry-core", "pytest")
# The host has the first four, with transformers. The checks use no bucket and no ONNX Runtime.
LEFT_OUT = ("huggingface-hub", "numpy", "safetensors", "tokenizers", "botocore", "onnxruntime")
UNUSED = (
    "bin",
    "nvidia_pytriton.libs/libpython3*",
    "pytriton/tritonserver/python_backend_stubs/3.[!1]",
    "pytriton/tritonserver/python_backend_stubs/3.1[!2]",
)


def wheels() -> list[pins.Pin]:
    pinned = pins.read(pins.WHEELS)
    wanted = {*pinned["groups"]["server"], *TOOLS} - {*ALONE, *LEFT_OUT}
    needed = set(with_steps(wanted, lambda name: pinned["wheels"][name]["requires"]))
    return [pinned["wheels"][name] for name in sorted({*needed, *ALONE} - {*LEFT_OUT})]


def _pack(directory: Path) -> None:
    directory.mkdir()
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        listed, packages = Path(scratch, "requirements.txt"), Path(scratch, "packages")
        listed.write_text("".join(map(pins.requirement, wheels())))
        options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
        options += [f"--python-version={PYTHON}", f"--target={packages}", f"-r{listed}"]
        bootstrap.pip(bootstrap.activate(), "install", *options).output()
        for path in [path for pattern in UNUSED for path in packages.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        with tarfile.open(directory / KIT.name, "w:xz") as archive:
            archive.add(packages, ".")


def main() -> None:
    argparse.ArgumentParser(prog="scripts/gpu-kit", description=__doc__).parse_args()
    packed = bootstrap.cached("gpu-kit", (wheels(), UNUSED), _pack) / KIT.name
    with replacing(KIT) as draft:
        shutil.copyfile(packed, draft)
    print(f"{KIT} has {size_text(KIT.stat().st_size)}. Copy the checkout, with it, to the host.")
