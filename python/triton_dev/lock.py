"""Update the project's pins. It needs Python 3.11 or later, Nix and the network."""

import argparse
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomllib

from triton_dev import CACHE, CHECKOUT, bootstrap, environments, pin_wheels, pins
from triton_dev.nix import Store
from triton_runtime.base.files import hash_file
from triton_runtime.base.process import Command
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_wheel import NVIDIAS_WHEEL

# The last Poetry whose lock poetry2nix can read.
POETRY = "poetry==1.8.5"
# For CPython on x86-64 Linux with glibc.
OUR_WHEELS = re.compile(
    r"-(py2\.)?(py|cp)3\d*-(none|abi3|cp3\d+)-(any|(manylinux\w+_x86_64\.?)+)\.whl$"
)

# With a C compiler for its kernels. The tests' engine for the CPU is older: see cpu_vllm.py.
VLLM = ["vllm==0.36.0", "ziglang==0.15.2"]

# NVIDIA's libraries open each other at run time by paths such as ../../cu13/lib.
NVIDIAS_LIBRARIES = "nvidia/*/lib/*.so*"
CUDA_SIBLINGS = ("nvidia-cublas", "nvidia-cudnn-cu13", "nvidia-cufft", "onnxruntime-gpu")
TORCH_SIBLINGS = ("nvidia-cublas", "nvidia-cudnn-cu13", "nvidia-cufft", "torch")
# The driver comes from the host, and the rest are for plugins.
TORCH_OPTIONAL = {
    "nvidia-cufile": ["libibverbs.so*", "libmlx5.so*", "librdmacm.so*"],
    "nvidia-nvshmem-cu13": [
        f"lib{name}.so*" for name in ("fabric", "mlx5", "mpi", "oshmem", "pmix", "uc?")
    ],
    "torch": ["libcuda.so*"],
}
# The Python module holds its own copy of the first, and TensorRT is not on PyPI.
ONNXRUNTIME_UNUSED = ["libonnxruntime.so.*", "libonnxruntime_providers_tensorrt.so"]

PYTHON = ["python 3.12.*", "libpython 3.12.*"]
CONDA_ENVIRONMENTS = {
    "python": PYTHON,
    "linters": ["bats-core", "shellcheck", "statix"],
    "kubernetes": ["etcd", "kubernetes-client", "kubernetes-server"],
    # NVIDIA's own libcuda, from before and after the least that CUDA 13 takes.
    "driver-575": ["cuda-compat 12.9.*"],
    "driver-595": ["cuda-compat 13.2.*"],
    "s3-server": ["seaweedfs"],
    # What scripts/bench compares downloads with.
    "s3-clients": ["awscli 2.*", "python 3.12.*", "rclone"],
    # What triton_dev.cpu_vllm builds on. PyPI's torch is for CUDA.
    "cpu-torch": [
        *("python 3.12.*", "pytorch 2.9.1.* cpu_mkl*", "torchvision 0.24.* cpu*", "numpy 2.2.*"),
        *("cmake", "ninja", "libnuma", "setuptools-scm", "wheel"),
    ],
    # Execution environments to test with: each other Python that NVIDIA's wheel has a stub for.
    "python-3.8": ["python 3.8.* *_cpython", "numpy 1.*"],
    **{f"python-3.{n}": [f"python 3.{n}.* *_cp*", "numpy 2.*"] for n in (9, 10, 11, 13)},
}
# The PyTorch backend's two packages have one release, so that a model saved for one suits both.
TORCH, TORCHVISION = "2.13.0", "0.28.0"
CONDA_TORCH = [
    *PYTHON,
    f"pytorch {TORCH}.* cpu_mkl*",
    f"torchvision {TORCHVISION}.* cpu*",
    "numpy 2.*",
]
# What the tests and scripts/bench make models with, beside that PyTorch.
FRAMEWORKS = ["conda-pack", "jax", "lightgbm", "scikit-learn", "treelite", "xgboost-cpu"]
# The peer in scripts/bench. It starts only on these older libraries.
INFINITY = ["infinity-emb[server,torch]==0.0.78", "transformers<4.49"]
# The client frameworks that the tests call the gateway with.
CLIENTS = ["kserve", "langchain-cohere", "langchain-openai", "litellm"]
CLIENTS += ["llama-index-embeddings-openai-like", "llama-index-postprocessor-cohere-rerank"]
# What k8s/ is checked against. They are generated from the same types as the makers' CRDs.
KSERVE_SDK, POD_MONITOR_MODELS = "kserve", "cloudcoil-models-prometheus-operator"
# Where Nix differs from poetry.lock, whose one version of each package must suit every extra.
# Released packages promise this numpy, and only transformers needs an older tokenizers.
OWN_VERSIONS = {"numpy": "1.26.4", "tokenizers": "1.0.1"}

# Sysroot 2.39 would need an x86-64-v3 CPU; 2.34 needs v2.
SEED = [*PYTHON, "bash", "binutils_impl_linux-64", "libgomp", "patchelf", "sysroot_linux-64 2.34.*"]
NOT_IN_SEED = {"kernel-headers_linux-64", "ld_impl_linux-64", "tk", "tzdata"}


def lock_conda() -> None:
    from triton_dev import conda, seed

    Store().require_usable()
    packages = [pin for name, pin in conda.solve(SEED).items() if name not in NOT_IN_SEED]
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        archive = Path(scratch, "seed.nar")
        seed.write_archive(packages, archive)
        pinned_seed = {"sha256": hash_file(archive), "packages": packages}
    solved = {name: list(conda.solve(specs).values()) for name, specs in CONDA_ENVIRONMENTS.items()}
    pins.FORMAT.write(pins.CONDA, {"seed": pinned_seed, "environments": solved})


def with_our_wheels(lock: str) -> str:
    """poetry2nix fails on any wheel whose platform or interpreter it doesn't know."""
    listed = re.compile(r'(?m)^ *\{file = "([^"]+\.whl)".*\n')
    return listed.sub(lambda line: line[0] if OUR_WHEELS.search(line[1]) else "", lock)


def _run_poetry() -> dict[str, str]:
    """Update poetry.lock and return the versions in it."""
    tool = environments.venv("poetry", list(pin_wheels.resolve([POETRY], []).values()))
    environment = {**os.environ, "POETRY_VIRTUALENVS_CREATE": "false"}
    Command([tool / "bin/poetry", "lock", f"--directory={CHECKOUT}"], environment).output()
    lock = CHECKOUT / "poetry.lock"
    lock.write_text(with_our_wheels(lock.read_text()))
    # Where Poetry keeps two versions of a package, the later wins, as it does in poetry2nix.
    locked = tomllib.loads(lock.read_text())["package"]
    return {package["name"]: package["version"] for package in locked}


def _exactly(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def _versions(file: Path) -> dict[str, str]:
    return {name: pin["file"].split("-")[1] for name, pin in pins.read(file)["wheels"].items()}


def _project() -> Json:
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def lock_wheels() -> None:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    versions = _run_poetry()
    project = _project()
    poetry = project["tool"]["poetry"]
    plain = (name for name, spec in poetry["dependencies"].items() if "optional" not in spec)
    server = [*(name for name in plain if name != "python"), *poetry["extras"]["server"]]
    groups = {"server": [*server, NVIDIAS_WHEEL], **project["dependency-groups"]}
    wheels = pin_wheels.resolve(
        [requirement for group in groups.values() for requirement in group],
        _exactly(versions | {"numpy": OWN_VERSIONS["numpy"]}),
        [*pin_wheels.PLATFORMS, pin_wheels.NVIDIA_PLATFORM],
    )
    # Apart, since Cohere's client would forbid it for a feature that the tests don't use.
    newer = pin_wheels.resolve(["tokenizers"], _exactly(versions | OWN_VERSIONS))
    wheels["tokenizers"] = newer["tokenizers"]
    names = {
        name: [canonicalize_name(Requirement(text).name) for text in group]
        for name, group in groups.items()
    }
    pins.FORMAT.write(pins.WHEELS, {"groups": names, "wheels": wheels})


def lock_vllm() -> None:
    wheels = pin_wheels.resolve(VLLM, [])
    # Many are plugins for hardware or programs that a host may lack. A test imports what we use.
    for pin in wheels.values():
        pin |= {} if pin["file"].endswith("-any.whl") else {"optionalLibraries": ["*"]}
    for name in TORCH_SIBLINGS:
        wheels[name]["siblings"] = [NVIDIAS_LIBRARIES]
    pins.FORMAT.write(pins.VLLM, {"wheels": wheels})


def lock_cuda() -> None:
    """At the project's own versions, so that the two ONNX backends share the rest."""
    ours = _versions(pins.WHEELS)
    wanted = f"onnxruntime-gpu[cuda,cudnn]=={ours['onnxruntime']}"
    wheels = pin_wheels.resolve([wanted], _exactly(ours))
    for name in CUDA_SIBLINGS:
        wheels[name]["siblings"] = [NVIDIAS_LIBRARIES]
    wheels["onnxruntime-gpu"] |= {
        "exclude": [f"onnxruntime/capi/{name}" for name in ONNXRUNTIME_UNUSED],
        "optionalLibraries": ["libcuda.so*"],
    }
    pins.FORMAT.write(pins.CUDA, {"wheels": wheels})


def lock_torch() -> None:
    from triton_dev import conda

    pins.FORMAT.write(pins.CPU_TORCH, {"packages": list(conda.solve(CONDA_TORCH).values())})
    wheels = pin_wheels.resolve([f"torch=={TORCH}", f"torchvision=={TORCHVISION}"], [])
    for name, patterns in TORCH_OPTIONAL.items():
        wheels[name]["optionalLibraries"] = patterns
    for name in TORCH_SIBLINGS:
        wheels[name]["siblings"] = [NVIDIAS_LIBRARIES]
    pins.FORMAT.write(pins.CUDA_TORCH, {"wheels": wheels})


def lock_forest() -> None:
    pins.FORMAT.write(pins.FOREST, {"wheels": pin_wheels.resolve(["treelite"], [])})


def beside_torch(requirements: Sequence[str], constraints: Sequence[str] = ()) -> pins.Pin:
    """Without PyTorch and what only that needs, since a CPU's comes from conda-forge."""
    from packaging.requirements import Requirement

    torch = {"torch": TORCH, "torchvision": TORCHVISION}
    wheels = pin_wheels.resolve(requirements, [*_exactly(torch), *constraints])
    for pin in wheels.values():
        pin["requires"] = [name for name in pin["requires"] if name not in torch]
    names = {Requirement(text).name for text in requirements} - torch.keys()
    needed = with_steps(names, lambda name: wheels[name]["requires"])
    return {name: wheels[name] for name in sorted(needed)}


def lock_transformers() -> None:
    """At the versions of PyTorch's wheels, since the CUDA package has both."""
    extra = _project()["tool"]["poetry"]["extras"]["transformers"]
    wheels = beside_torch(extra, _exactly(_versions(pins.CUDA_TORCH)))
    wheels["onnxruntime"]["exclude"] = [f"onnxruntime/capi/{ONNXRUNTIME_UNUSED[0]}"]
    pins.FORMAT.write(pins.TRANSFORMERS, {"wheels": wheels})
    packaged = _exactly(_versions(pins.TRANSFORMERS) | _versions(pins.FOREST))
    pins.FORMAT.write(pins.FRAMEWORKS, {"wheels": beside_torch([*FRAMEWORKS, *extra], packaged)})


def lock_infinity() -> None:
    pins.FORMAT.write(pins.INFINITY, {"wheels": beside_torch(INFINITY)})


def lock_clients() -> None:
    pins.FORMAT.write(pins.CLIENTS, {"wheels": pin_wheels.resolve(CLIENTS, [])})


def lock_schemas() -> None:
    """KServe's files are only read, so it goes without all that it requires."""
    wheels = pin_wheels.resolve([POD_MONITOR_MODELS], [])
    wheels[KSERVE_SDK] = {**pin_wheels.resolve([KSERVE_SDK], [])[KSERVE_SDK], "requires": []}
    pins.FORMAT.write(pins.SCHEMAS, {"wheels": wheels})


def main() -> None:
    everything = [lock_conda, lock_cuda, lock_forest, lock_torch, lock_transformers]
    everything += [lock_clients, lock_infinity, lock_schemas, lock_vllm, lock_wheels]
    jobs = {job.__name__.removeprefix("lock_"): job for job in everything}
    parser = argparse.ArgumentParser(prog="scripts/lock", description=__doc__)
    parser.add_argument("pins", choices=jobs)
    job = jobs[parser.parse_args().pins]
    bootstrap.activate()
    job()
