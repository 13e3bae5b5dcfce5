import os
import shutil
import sys
from pathlib import Path

import pytest

from support import CHECKOUT, host_environment, run, write_tree
from support.nix import build, last_path, nix
from triton_dev import inputs
from triton_dev.nix import OPTIONS, Store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Downloaded in full, since the store that it is given is empty."""
    root = tmp_path_factory.mktemp("saved")
    result = build("--fetch", root / "inputs", "--store", root / "store", link=root / "unused")
    assert "model.onnx" in result.stderr
    assert "90.4/90.4 MB" in result.stderr
    yield last_path(result)
    run("chmod", "-R", "u+w", root)
    shutil.rmtree(root)


def test_saved_inputs_build_the_same_bytes_with_no_network_or_cache(saved, triton_env, scratch):
    store = scratch / "store"
    offline = ("unshare", "--map-current-user", "--net", CHECKOUT / "scripts/build")
    if os.getuid() == 0:
        offline = ("unshare", *offline[2:])
    options = ("--from", saved, "--store", store, "--out-link", scratch / "result")
    result = run(*offline, *options, env=host_environment(XDG_CACHE_HOME=scratch / "cache"))
    assert last_path(result) == triton_env

    def hashes(store):
        paths = sorted(nix("nix-store", "--query", "-R", triton_env, store=store).stdout.split())
        return nix("nix-store", "--query", "--hash", *paths, store=store).stdout

    assert hashes(store) == hashes(None)
    nix("nix-store", "--gc", store=store)
    derivation = Store(store).instantiate("triton-env", CHECKOUT / "default.nix")
    kept = [item.store_path for item in inputs.of(Store(store), derivation)]
    assert len(kept) > 10
    assert Store(store).missing(kept) == set()


def test_a_missing_or_altered_input_gets_one_line_and_fetch_repairs_it(saved, triton_env, scratch):
    damaged = Path(shutil.copytree(saved, scratch / "inputs"))
    (missing,), (altered,) = damaged.glob("*/*.nar"), damaged.glob("*/tokenizer.json")
    missing.unlink()
    altered.write_bytes(altered.read_bytes().replace(b"1.0", b"1.1", 1))
    result = build("--from", damaged, link=scratch / "result", status=1)
    assert [line.split(" ")[1:4] for line in result.stderr.splitlines()] == [
        [str(altered), "is", "altered"],
        [str(missing), "is", "missing."],
    ]
    assert not (scratch / "result").exists()

    build("--fetch", damaged, link=scratch / "result")
    assert last_path(build("--from", damaged, link=scratch / "result")) == triton_env


def test_a_build_sees_no_host_path_and_no_network(triton_env, tmp_path):
    probe = f"""
      let base = import {CHECKOUT}/nix/bases/offline.nix; in {{
        probe = derivation {{
          name = "probe-{os.urandom(4).hex()}";
          system = "x86_64-linux";
          builder = base.bash;
          args = [ "-c" "{{ echo /*; echo \\"$(</proc/net/route)\\"; }} > $out" ];
        }};
      }}"""
    write_tree(tmp_path, {"probe.nix": probe})
    output = last_path(build("--file", tmp_path / "probe.nix", "probe", link=tmp_path / "result"))
    root, *routes = output.read_text().splitlines()
    assert root == "/build /dev /etc /nix /proc /tmp"
    assert [route for route in routes if not route.startswith("Iface")] == []


def test_a_store_that_ignores_our_sandbox_option_is_noticed(monkeypatch):
    assert Store().builds_in_sandbox()
    monkeypatch.setitem(OPTIONS, "sandbox", "false")
    assert not Store().builds_in_sandbox()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["triton-sever"], "Did you mean triton-server?"),
        (["triton-runtime-py"], "needs nixpkgs"),
        (["--from", "/nowhere"], "/nowhere is not a directory"),
    ],
)
def test_mistakes_get_one_line(tmp_path, arguments, complaint):
    (line,) = build(*arguments, link=tmp_path / "result", status=1).stderr.splitlines()
    assert complaint in line


def test_a_file_in_the_way_of_the_link_is_kept(tmp_path):
    write_tree(tmp_path, {"result": "mine"})
    build("triton-server", link=tmp_path / "result", status=1)
    assert (tmp_path / "result").read_text() == "mine"


def test_the_benchmarks_start_on_a_python_with_no_packages():
    said = run(
        sys.executable,
        "-S",
        "-c",
        "import triton_dev.bench as b; b.main()",
        "-h",
        cwd=CHECKOUT / "python",
    ).stdout
    assert "--only" in said
