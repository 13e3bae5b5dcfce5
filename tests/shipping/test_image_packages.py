"""From a registry to answers in an empty root."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import (
    host_environment,
    python_model,
    run,
    user_environment,
    vector_config,
    wait_for,
    write_tree,
)
from support.gpus import driver
from support.hosts import Host
from support.images import RESOURCE, UNNEEDED, ngc_layers, write_layout
from support.manual import documented
from support.nix import closure, commit_all, last_path, nix
from triton_dev.inputs import IMAGE_FILES
from triton_dev.ports import reserve_ports
from triton_runtime import __version__
from triton_runtime.base.process import Command
from triton_runtime.host.ports import Endpoint

pytestmark = pytest.mark.slow

REFERENCE = "nvidia/tritonserver:26.09-py3"
EVERYTHING = """with import ./. { }; {
  most = mkEnv { paths = [ triton-env triton-tensorrt-backend triton-pytorch-backend ]; };
  all = mkEnv { paths = [ triton-env triton-tensorrt-backend triton-onnxruntime-backend-nvidia ]; };
}"""
ASK = """
export PATH=$0/bin TRITON_MODEL_REPOSITORY=/models
triton-resolve-model >&2
triton-serve >&2 &
until triton-runtime status >&2; do kill -0 $!; done
for model in "$@"; do triton-infer --model "$model" '[[1, 2]]'; done
kill -9 $!
"""


@contextmanager
def registry(root):
    (port,) = reserve_ports(1)
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(root)}}}
    write_tree(root, {"config": json.dumps(config | {"http": {"addr": f"127.0.0.1:{port}"}})})
    environment = user_environment(root, OTEL_TRACES_EXPORTER="none")
    command = Command([shutil.which("docker-registry"), "serve", root / "config"], environment)
    with (root / "log").open("wb") as log, command.running(log):
        wait_for(Endpoint.at("http", "127.0.0.1", port).listeners)
        yield f"127.0.0.1:{port}"


class Checkout:
    def __init__(self, root, commands, **variables):
        self.root, self._commands, self._variables = root, commands, variables

    def run(self, *command, **options):
        environment = host_environment(**self._variables)
        environment["PATH"] = f"{self._commands}/bin:{environment['PATH']}"
        return run(*command, cwd=self.root, env=environment, **options)

    def build(self, *arguments):
        link = ("--out-link", f"result-{arguments[-1]}")
        return last_path(self.run("scripts/build", *arguments, *link))


@pytest.fixture(scope="module")
def pinned(triton_env, repository_copy, tmp_path_factory):
    root = tmp_path_factory.mktemp("pinned")
    layout = write_layout(root / "image", ngc_layers(root, is_real=True))
    with registry(root / "registry") as host:
        run(
            "skopeo",
            "copy",
            "--dest-tls-verify=false",
            f"oci:{layout}",
            f"docker://{host}/{REFERENCE}",
        )
        directory = shutil.copytree(repository_copy, root / "checkout")
        checkout = Checkout(directory, triton_env, TRITON_IMAGE_REGISTRY=host)
        refusal = checkout.run("scripts/build", "triton-tensorrt-backend", status=1).stderr
        assert f"triton-runtime pin server {REFERENCE}" in refusal
        absent = checkout.run("triton-runtime", "pin", "server", f"{host}/absent:1", status=1)
        assert "skopeo could not get" in absent.stderr
        checkout.run("sh", "-ec", documented("docs/servers.md", "Pinning"))
        write_tree(directory, {"everything.nix": EVERYTHING})
        yield checkout
        for file in json.loads((directory / "nix/pins/server.json").read_text())["groups"].values():
            for entry in file["files"].values():
                (IMAGE_FILES / entry["sha256"]).unlink(missing_ok=True)


def answers_in_empty_root(package, repository, *models):
    paths = closure(package)
    (base,) = (path for path in paths if path.endswith("-triton-base"))
    sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv", "--chdir", "/"]
    sandbox += [word for path in paths for word in ("--ro-bind", path, path)]
    sandbox += ["--ro-bind", repository, "/models", "--symlink", f"{base}/bin/bash", "/bin/sh"]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--setenv", "HOME", "/tmp"]
    lines = run(*sandbox, "/bin/sh", "-ec", ASK, package, *models).stdout.splitlines()
    return [json.loads(line)["outputs"][0]["data"] for line in lines]


def test_compiled_python_and_onnx_models_answer_in_an_empty_root(pinned, tmp_path):
    # These two would fail on a glibc that is partly the base's.
    version = "float(os.confstr('CS_GNU_LIBC_VERSION').split('.')[1])"
    files = python_model("glibc", f"x * 0 + {version}", "import ctypes, os, ssl, uuid")
    files |= {"plan/config.pbtxt": vector_config("tensorrt").replace("CPU", "MODEL")}
    files |= {"plan/1/model.plan": "a plan"}
    repository = write_tree(tmp_path, files)
    shutil.copytree(pinned.root / "models/onnx_identity", repository / "onnx_identity")
    ours = float(run("getconf", "GNU_LIBC_VERSION").stdout.split(".")[1])

    most = pinned.build("--file", "everything.nix", "most")
    answers = answers_in_empty_root(most, repository, "plan", "glibc", "onnx_identity")
    assert answers == [[3, 6], [ours, ours], [1, 2]]
    # NVIDIA's ONNX backend, which our stand-in plays, takes the place of ours.
    everything = pinned.build("--file", "everything.nix", "all")
    assert answers_in_empty_root(everything, repository, "onnx_identity") == [[3, 6]]


def test_what_the_packages_hold(pinned):
    def names(package):
        paths = [Path(path) for path in closure(pinned.build(*package.split()))]
        return [f.name for p in paths for f in p.rglob("*") if f.is_file() and not f.is_symlink()]

    assert not {"libnvinfer.so.10", "libtriton_python.so"} & set(names("triton-server"))
    together = names("--file everything.nix most")
    for name in ("libnvinfer.so.10", RESOURCE, "tritonserver"):
        assert together.count(name) == 1
    assert not {"libcuda.so.1", "libcuda.so", UNNEEDED} & set(together)
    assert pinned.build("triton-python-backend").name.endswith(f"-2.66.0+{__version__}")


def test_flags_and_trtexec_follow_the_image(pinned, tmp_path):
    package = pinned.build("--file", "everything.nix", "most")
    host = Host(package, tmp_path)
    assert "no NVIDIA driver" in host.run("triton-runtime", "exec", "trtexec", status=1).stderr
    driver(host)
    assert host.run("triton-runtime", "exec", "trtexec", "--onnx=a").stdout == "3\n"
    write_tree(host.repository, python_model("m", "x"))
    host.run("triton-resolve-model")
    said = host.run("triton-serve", "--dry-run", TRITON_HOST="0.0.0.0")
    assert "Triton 2.66 has known vulnerabilities" in said.stderr


def test_another_machine_gets_the_files_from_the_registry_by_digest(pinned, scratch):
    pin = json.loads((pinned.root / "nix/pins/server.json").read_text())
    assert (pin["source"], pin["digest"][:7]) == (REFERENCE, "sha256:")
    wanted = [file["sha256"] for file in pin["groups"]["tensorrt"]["files"].values()]
    for sha256 in wanted:
        (IMAGE_FILES / sha256).unlink()
    program = "from triton_dev import inputs, nix, build; import sys, pathlib\n"
    program += "store = nix.Store(pathlib.Path(sys.argv[1]))\n"
    program += "needed = inputs.of(store, build.instantiate(store, 'triton-tensorrt-backend'))\n"
    program += "inputs.download_to_store(store, [i for i in needed if i.pin['kind'] == 'image'])"
    said = pinned.run("env", "PYTHONPATH=python", "python3", "-c", program, scratch).stderr
    assert f"Taking 2 files from {REFERENCE}" in said
    assert list(scratch.glob("nix/store/*-libtriton_tensorrt.so"))


def test_publishing_leaves_them_out_and_the_default_comes_back(pinned, triton_env, tmp_path):
    run("git", "clone", "--quiet", commit_all(pinned.root), tmp_path / "clone")
    clone = Checkout(tmp_path / "clone", triton_env)
    planned = clone.run("scripts/publish", "--dry-run").stdout
    assert "triton-model-minilm" in planned
    for name in ("triton-env", "triton-server", "python-backend", "pytorch", "nvidia"):
        assert name not in planned
    attribute = "triton-pytorch-backend.meta.license"
    licences = json.loads(nix("nix", "eval", "--json", "--file", clone.root, attribute).stdout)
    assert not all(licence["free"] for licence in licences)
    clone.run("triton-runtime", "pin", "server", "--default")
    assert clone.build("triton-env") == triton_env
