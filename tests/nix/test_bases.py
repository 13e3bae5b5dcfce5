"""The ways into both bases. The nixpkgs one is evaluated and built against a stand-in."""

import hashlib
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tomllib

from support import CHECKOUT, run, user_environment, write_tree
from support.nix import build, closure, last_path, nix
from support.remotes import FakeHub, Reply, listening
from triton_build import elf
from triton_dev import inputs
from triton_dev.nix import Store
from triton_runtime import __version__
from triton_runtime.base.files import names_in

pytestmark = pytest.mark.slow

PACKAGES = [
    "triton-env",
    "triton-env-torch",
    "triton-forest-backend",
    "triton-model-minilm",
    "triton-model-smollm2",
    "triton-onnxruntime-backend",
    "triton-onnxruntime-backend-cuda",
    "triton-python-backend",
    "triton-server",
    "triton-tensorrt-backend",
    "triton-torch-backend",
    "triton-torch-backend-cuda",
    "triton-transformers-backend",
    "triton-transformers-backend-cuda",
    "triton-transformers-backend-torch",
    "triton-transformers-backend-torch-cuda",
    "triton-vllm-backend",
]

# What these packages of nixpkgs have, among the libraries of the offline base.
LIBRARIES = {
    "glibc": r"ld-linux|locale|lib(anl|c|dl|m|mvec|pthread|resolv|rt|util)\.so",
    "gcc": r"lib(atomic|gcc_s|gomp|quadmath|stdc\+\+)\.so",
    "python": r"libpython",
    "zlib": r"libz\.so",
}

ALL_TOGETHER = """
let
  triton = import CHECKOUT { };
  light = {
    mkBackend = given: triton.mkBackend (given // { wheels = [ ]; childWheels = [ ]; });
    fetchHub = file: builtins.mapAttrs (_: _: builtins.toFile "empty" "") (triton.fetchHub file);
  };
  lighten = name: package:
    if builtins.match ".*(vllm|cuda|torch|forest).*" name != null then
      package.override { inherit (light) mkBackend; }
    else if name == "triton-model-smollm2" then
      package.override { inherit (light) fetchHub; }
    else
      package;
  # tests/shipping merges the first with the rest, and the second is a merge of some.
  unpinned = builtins.removeAttrs triton.packages [ "triton-tensorrt-backend" "triton-env-torch" ];
  packages = builtins.attrValues (builtins.mapAttrs lighten unpinned);
in
{ all = triton.mkEnv { paths = packages; }; }
"""


def test_every_way_into_the_offline_base_agrees(triton_env, repository_copy, tmp_path):
    nix("nix-build", repository_copy, "-A", "triton-env", "--out-link", tmp_path / "classic")
    flake = f"{repository_copy}#offline.triton-env"
    nix("nix", "build", "--offline", flake, "--out-link", tmp_path / "flake")
    assert (tmp_path / "classic").resolve() == (tmp_path / "flake").resolve() == triton_env


def test_every_package_has_what_a_catalog_shows():
    describe = "builtins.mapAttrs (_: package: { inherit (package) pname version meta; })"
    arguments = ("--json", "--file", CHECKOUT / "default.nix", "packages", "--apply", describe)
    packages = json.loads(nix("nix", "eval", *arguments).stdout)
    assert list(packages) == PACKAGES
    unfree = set()
    for name, package in packages.items():
        assert (package["pname"], package["version"] != "0") == (name, True)
        assert package["meta"]["description"]
        licenses = package["meta"]["license"]
        licenses = licenses if isinstance(licenses, list) else [licenses]
        assert "Apache-2.0" in [found.get("spdxId") for found in licenses], name
        assert package["meta"]["unfree"] == any(not found["free"] for found in licenses)
        unfree |= {name} if package["meta"]["unfree"] else set()
        assert package["meta"]["platforms"] == ["x86_64-linux"]
        has_binaries = any(not one["isSource"] for one in package["meta"]["sourceProvenance"])
        assert has_binaries == (name != "triton-model-smollm2"), name
        has_commands = name.startswith(("triton-env", "triton-server"))
        assert package["meta"].get("mainProgram") == ("triton-runtime" if has_commands else None)
        assert package["version"].endswith(__version__) or "tensorrt" in name
    assert unfree == {name for name in PACKAGES if "model" not in name} - {
        "triton-forest-backend",
        "triton-onnxruntime-backend",
        "triton-transformers-backend",
    }


def test_a_bare_nix_build_says_how_to_get_an_input(repository_copy, scratch):
    command = Store(scratch).command("nix-build", repository_copy, "-A", "triton-server")
    result = run("bash", "-c", f"! {command} --no-out-link")
    assert "this input is not in the store; scripts/build fetches it" in result.stderr


@pytest.fixture(scope="module")
def stand_ins(triton_env, tmp_path_factory):
    """Flags that replace the flake's inputs."""
    root = tmp_path_factory.mktemp("stand-ins")
    shutil.copytree(Path(__file__).with_name("stand-ins"), root, dirs_exist_ok=True)
    (runtime,) = (path for path in closure(triton_env) if path.endswith("-triton-base"))
    needed = inputs.of(Store(), Store().instantiate("triton-env", CHECKOUT / "default.nix"))
    (seed,) = (item.store_path for item in needed if item.is_tree)
    trees = {
        "cacert": {"etc/ssl/certs/ca-bundle.crt": Path(runtime, "ssl/cacert.pem").read_bytes()}
    }
    for name, pattern in LIBRARIES.items():
        own = (path for path in Path(runtime, "lib").iterdir() if re.match(pattern, path.name))
        trees[name] = {f"lib/{path.name}": path for path in own}
    files = {"runtime": runtime}
    for name, tree in trees.items():
        files[name] = nix("nix-store", "--add", write_tree(root / name, tree)).stdout.strip()

    # A patchelf that runs by itself, as nixpkgs' does.
    patchelf = write_tree(root, {"patchelf/bin/patchelf": Path(seed, "bin/patchelf").read_bytes()})
    (patchelf / "patchelf/bin/patchelf").chmod(0o755)
    loader = f"{runtime}/lib/ld-linux-x86-64.so.2"
    from_seed = [loader, "--library-path", f"{seed}/lib", f"{seed}/bin/patchelf"]
    elf.relocate(root / "patchelf", elf.Toolchain(from_seed, loader, [f"{runtime}/lib"]))
    files["patchelf"] = nix("nix-store", "--add", root / "patchelf").stdout.strip()

    (root / "nixpkgs/files.json").write_text(json.dumps(files))
    inputs_replaced = {
        "nixpkgs": "nixpkgs",
        "nixpkgs-poetry2nix": "nixpkgs",
        "poetry2nix": "poetry2nix",
    }
    flags = ["--impure", "--offline", "--no-write-lock-file"]
    for name, directory in inputs_replaced.items():
        flags += ["--override-input", name, f"path:{root / directory}"]
    return flags


def nixpkgs_of(stand_ins):
    nixpkgs = stand_ins[stand_ins.index("nixpkgs") + 1].removeprefix("path:")
    return f"((import {nixpkgs}/flake.nix).outputs null).legacyPackages.x86_64-linux"


def test_the_nixpkgs_adapter_builds_a_working_server(
    stand_ins, repository_copy, triton_env, tmp_path
):
    result = tmp_path / "result"
    nix("nix", "build", *stand_ins, f"{repository_copy}#triton-env", "--out-link", result)
    assert result.resolve() != triton_env
    demo = nix(
        "nix",
        "run",
        *stand_ins,
        repository_copy,
        "--",
        "demo",
        "--once",
        env=user_environment(tmp_path, XDG_CACHE_HOME=tmp_path),
    )
    assert "minilm: closest to" in demo.stdout


def test_pytorch_needs_no_library_that_nixpkgs_would_lack(
    stand_ins, repository_copy, torch_env, tmp_path
):
    """`torch_env` has put its inputs in the store."""
    nix(
        "nix",
        "build",
        *stand_ins,
        f"{repository_copy}#triton-env-torch",
        "--out-link",
        tmp_path / "r",
    )
    assert (tmp_path / "r/backends/transformers+torch").resolve() != (
        torch_env / "backends/transformers+torch"
    ).resolve()


def test_the_flake_passes_its_check_and_the_demo_runs_in_the_sandbox(
    stand_ins, repository_copy, triton_env, tmp_path
):
    assert (
        "triton-tensorrt-backend" in nix("nix", "flake", "show", *stand_ins, repository_copy).stdout
    )
    nix("nix", "flake", "check", "--no-build", *stand_ins, repository_copy)
    # Nix's own sandbox has a /bin/sh, which our options take away.
    (base,) = (path for path in closure(triton_env) if path.endswith("-triton-base"))
    shell = ("--option", "extra-sandbox-paths", f"/bin/sh={base}/bin/bash /lib={base}/lib")
    demo = f"{repository_copy}#checks.x86_64-linux.demo"
    nix("nix", "build", *stand_ins, *shell, demo, "--out-link", tmp_path / "said")
    assert "minilm: closest to" in (tmp_path / "said").read_text()


def test_the_nixpkgs_base_fetches_any_hub_path_with_a_token(stand_ins, tmp_path):
    path, content, hub = "a b/50% #1 é?.txt", os.urandom(16), FakeHub()
    file = {"path": path, "sha256": hashlib.sha256(content).hexdigest()}
    pin = {"format": 1, "repo": "org/repo", "revision": hub.push({path: content})}
    write_tree(tmp_path, {"pin.json": json.dumps(pin | {"files": {"f": file}})})
    triton = f"import {CHECKOUT} {{ pkgs = {nixpkgs_of(stand_ins)}; }}"
    fetched = f"(({triton}).fetchHub {tmp_path}/pin.json).f"
    command = ("nix", "build", "--impure", "--expr", fetched, "--out-link", tmp_path / "file")

    def gated(request):
        has_token = request.headers.get("authorization") == "Bearer hf_secret"
        return hub.answer(request) if has_token else Reply(401)

    with listening(gated) as server:
        variables = user_environment(tmp_path, HF_ENDPOINT=server.url)
        assert "set HF_TOKEN" in nix(*command, env=variables, status=None).stderr
        nix(*command, env=variables | {"HF_TOKEN": "hf_secret"})
    assert (tmp_path / "file").read_bytes() == content


def test_another_platform_is_refused():
    arm = '{ pkgs.stdenv.hostPlatform.system = "aarch64-linux"; }'
    server = f"(import {CHECKOUT} {arm}).triton-server.drvPath"
    assert (
        "only for x86_64-linux" in nix("nix", "eval", "--impure", "--expr", server, status=1).stderr
    )


def test_the_flox_hook_builds_once_from_any_directory(stand_ins, repository_copy, tmp_path):
    project = shutil.copytree(repository_copy, tmp_path / "clone")
    manifest = tomllib.loads((project / ".flox/env/manifest.toml").read_text())
    real = Store().command(shutil.which("nix"))
    wrapper = f'#!/bin/sh\necho >>"$0.calls"\nexec {real} "$@" {shlex.join(stand_ins)}\n'
    write_tree(tmp_path, {"env/bin/nix": wrapper}).joinpath("env/bin/nix").chmod(0o755)
    flox = {"FLOX_ENV": tmp_path / "env", "FLOX_ENV_CACHE": tmp_path / ".flox/cache"}
    variables = user_environment(
        tmp_path, FLOX_ENV_PROJECT=project, PATH=f"{tmp_path}/env/bin:/usr/bin:/bin", **flox
    )
    script = manifest["hook"]["on-activate"] + 'ls "$TRITON_BACKEND_DIR" "$TRITON_MODEL_REPOSITORY"'
    for _ in range(2):
        assert {"python", "minilm", "onnx_identity"} <= {
            *run("bash", "-c", script, env=variables, cwd="/").stdout.split()
        }
    assert (tmp_path / "env/bin/nix.calls").read_text() == "\n"


def test_each_flox_entry_is_the_flakes_package(stand_ins, repository_copy):
    entries = sorted((repository_copy / ".flox/pkgs").iterdir())
    assert sorted(entry.stem for entry in entries) == PACKAGES
    pkgs = nixpkgs_of(stand_ins)
    for entry in entries:
        # Each of the others takes seconds, and the same way.
        attribute = "drvPath" if entry.stem in ("triton-env", "triton-server") else "pname"
        called = f"(import {entry} {{ pkgs = {pkgs}; }}).{attribute}"
        flake = f"{repository_copy}#{entry.stem}.{attribute}"
        through_flox = nix("nix", "eval", "--impure", "--expr", called).stdout
        assert through_flox == nix("nix", "eval", *stand_ins, flake).stdout


def test_all_packages_install_together(tmp_path):
    """Then any set of them does. Large wheels and weights are left out: they are never merged."""
    expression = tmp_path / "all.nix"
    expression.write_text(ALL_TOGETHER.replace("CHECKOUT", str(CHECKOUT)))
    merged = last_path(build("--file", expression, "all", link=tmp_path / "result"))
    assert {"fil", "onnxruntime", "python", "pytorch", "vllm"} <= set(names_in(merged / "backends"))
    assert {"minilm", "smollm2"} <= {path.name for path in (merged / "share/models").iterdir()}


def test_the_other_flake_outputs_evaluate(stand_ins, repository_copy):
    def evaluate(attribute, function="value: value"):
        flake = f"{repository_copy}#{attribute}"
        return json.loads(
            nix("nix", "eval", *stand_ins, "--json", flake, "--apply", function).stdout
        )

    names = "builtins.attrNames"
    assert evaluate("packages.x86_64-linux", names) == sorted(
        [*PACKAGES, "default", "triton-runtime-py"]
    )
    assert evaluate("offline.packages", names) == PACKAGES
    functions = ["fetchHub", "mkBackend", "mkEnv", "mkModel", "mkProject", "wheelsFrom"]
    assert evaluate("lib.offline", names) == functions
    assert evaluate("lib", names) == sorted([*functions, "offline"])
    assert "shellcheck" in str(evaluate("devShells.x86_64-linux.default.packages"))
    helper = evaluate("triton-runtime-py", "p: { inherit (p) name preferWheels extras locked; }")
    assert (helper["name"], helper["preferWheels"], helper["extras"]) == (
        "triton-runtime",
        True,
        [],
    )
    assert "click" in helper["locked"]
