"""What the built packages promise."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer, Truncation

from support import CHECKOUT, run, user_environment, write_tree
from support.nix import build, closure, copy_checkout, last_path, nix
from triton_build import elf
from triton_dev.nix import Store

pytestmark = pytest.mark.slow

NOBODY = 65534
TEXTS = ["This is an example sentence", "", "Grüße, 世界!", "A long text is cut short. " * 80]


def only(paths, ending):
    (found,) = (path for path in paths if path.endswith(ending))
    return Path(found)


def mebibytes(*roots):
    return (
        sum(map(int, nix("nix-store", "--query", "--size", *closure(*roots)).stdout.split())) >> 20
    )


def embed_directly(models, text):
    """One text at a time, so with no padding to get wrong."""
    tokenizer = Tokenizer.from_file(models / "minilm_tokenize/1/tokenizer.json").compile()
    ids = np.array([tokenizer.encode(text, padding=None, truncation=Truncation(256)).ids])
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    (states,) = onnxruntime.InferenceSession(models / "minilm_onnx/1/model.onnx").run(None, feed)
    mean = states[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def serve_in_empty_root(store, triton_env, bind, **identity):
    base = only(closure(triton_env), "-triton-base")
    program = (CHECKOUT / "tests/support/in_empty_root.py").read_text()
    sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv", "--chdir", "/"]
    sandbox += [bind, store / "nix/store", "/nix/store", "--symlink", base / "bin/bash", "/bin/sh"]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--setenv", "HOME", "/tmp"]
    python = [base / "bin/python3", "-B", "-c", program, triton_env, json.dumps(TEXTS)]
    return json.loads(run(*sandbox, *python, cwd="/", **identity).stdout)


def test_the_closure_alone_serves_the_right_embeddings_and_stays_intact(triton_env, scratch):
    store = scratch / "store"
    with (scratch / "closure").open("w+b") as exported:
        Store().command("nix-store", "--export", *closure(triton_env)).output(stdout=exported)
        exported.seek(0)
        Store(store).command("nix-store", "--import").output(stdin=exported)

    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
    seen = serve_in_empty_root(store, triton_env, "--ro-bind", **user)
    assert seen["root"] == ["bin", "dev", "nix", "proc", "tmp"]
    assert seen["user"] != 0
    assert "lo" in seen["interfaces"]
    assert not any(name.startswith(("en", "eth", "wl")) for name in seen["interfaces"])
    assert seen["status"] == 0
    expected = [embed_directly(triton_env / "share/models", text) for text in TEXTS]
    np.testing.assert_allclose(np.reshape(seen["embeddings"], (-1, 384)), expected, atol=1e-5)

    # Again as the store's owner and with it writable, or nothing could have damaged it.
    assert serve_in_empty_root(store, triton_env, "--bind")["status"] == 0
    nix("nix-store", "--verify", "--check-contents", store=store)


def test_rebuilding_gives_the_same_bytes(triton_env):
    top = Store().instantiate("triton-env", CHECKOUT / "default.nix")
    graph = Store().derivations(top)
    built = [path for path, found in graph.items() if "tritonPin" not in found["env"]]
    assert graph[top]["env"]["out"] == str(triton_env)
    log = nix("nix-store", "--realise", "--check", *built).stderr
    assert log.count("checking outputs of") == len(built) > 10


def test_sizes(triton_env, tmp_path):
    names = ("triton-server", "triton-python-backend")
    minimal = [last_path(build(name, link=tmp_path / name)) for name in names]
    print(f"triton-env: {mebibytes(triton_env)} MiB; {names}: {mebibytes(*minimal)} MiB")
    assert mebibytes(triton_env) <= 600
    assert mebibytes(*minimal) <= 550


def test_build_tools_stay_out(triton_env):
    paths = closure(triton_env)
    unwanted = ("seed", "installer", "triton-build", "-rules", ".whl", "-source")
    assert [path for path in paths if any(word in path for word in unwanted)] == []
    files = {file.name for path in paths for file in Path(path).rglob("*")}
    assert "tritonserver" in files
    assert not files & {"patchelf", "strip", "libpython3-419a3a08.13.so.1.0"}
    assert not (triton_env / "bin/python3").exists()


def test_binaries_look_only_in_the_store(triton_env):
    binaries = [binary for path in closure(triton_env) for binary in elf.binaries(Path(path))]
    entries = {entry for binary in binaries for entry in binary.search_path}
    assert len(binaries) > 100
    assert [entry for entry in entries if not entry.startswith(("$ORIGIN", "/nix/store/"))] == []


def test_the_hosts_libraries_and_python_path_are_ignored(triton_env, tmp_path):
    (tmp_path / "libc.so.6").write_text("not a library")
    (tmp_path / "click.py").write_text("raise SystemExit('not click')")
    environment = user_environment(tmp_path, LD_LIBRARY_PATH=tmp_path, PYTHONPATH=tmp_path)
    assert "version" in run(triton_env / "bin/triton-runtime", "--version", env=environment).stdout

    # Debian's base system has this library, and ours doesn't.
    load = ("-c", "import ctypes; ctypes.CDLL('libselinux.so.1')")
    run("python3", *load)
    python = only(closure(triton_env), "-triton-base") / "bin/python3"
    assert "cannot open shared object" in run(python, *load, status=1).stderr


def test_python_has_its_certificates_and_compiled_modules(triton_env):
    python = only(closure(triton_env), "-triton-base") / "bin/python3"
    program = "import bz2, ctypes, lzma, sqlite3, ssl, uuid, zlib\n"
    program += "print(len(ssl.create_default_context().get_ca_certs()))"
    assert int(subprocess.check_output([python, "-c", program], env={})) > 50


def test_an_edit_rebuilds_only_what_uses_it(tmp_path):
    checkout = copy_checkout(tmp_path)

    def derivations():
        graph = Store().derivations(Store().instantiate("triton-env", checkout / "default.nix"))
        return {(found["env"]["name"].rsplit("-", 1)[0], path) for path, found in graph.items()}

    # Both are only links, and the second leads to our source.
    always = {"triton-env", "triton-runtime"}
    for file, rebuilt in {
        "python/triton_runtime/server/start/command.py": {"triton-server"},
        # The model's package is checked again. It is only a link to its contents, which stay.
        "python/triton_runtime/repository/reader.py": {
            "triton-server",
            "triton-model-minilm",
        },
        "python/triton_build/merge.py": set(),
        "docs/run.md": {"triton-server"},
        "backends/onnxruntime/model.py": {"triton-onnxruntime-backend"},
        "python/triton_dev/build.py": set(),
    }.items():
        before = derivations()
        with (checkout / file).open("a") as source:
            source.write("# edited\n")
        assert {name for name, _ in derivations() - before} == rebuilt | always, file
    before = derivations()
    write_tree(checkout, {"python/triton_runtime/__pycache__/litter.pyc": "", "tests/new.py": ""})
    assert derivations() == before
