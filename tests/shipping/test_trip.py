"""The whole trip, to a host that has Nix, a shell, tar and no network."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support import python_model, run, user_environment, write_tree
from support.bundles import make_keys
from support.manual import documented
from triton_runtime.host.prefix import PROFILE

pytestmark = pytest.mark.slow

HOST_PROGRAMS = ("sh", "tar", "cat", "nix", "nix-env", "nix-hash", "nix-store")

ASK = """
export PATH=/nix/var/nix/profiles/triton/bin:$PATH
triton-resolve-model >&2
triton-serve >&2 &
until triton-runtime status >&2; do kill -0 $!; done
triton-infer --model minilm 'Hello'
triton-infer --model scale '[[1, 2]]'
kill $! && wait $!
"""


def bare_host(root):
    """Return a function that runs a script there. Only /nix, /root and /media last."""
    programs = {name: Path(shutil.which(name)).resolve() for name in HOST_PROGRAMS}
    listing = run("ldd", *set(programs.values())).stdout
    sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    sandbox += ["--tmpfs", "/tmp", "--chdir", "/media/empty"]
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        sandbox += ["--ro-bind", library, library]
    for name, program in programs.items():
        sandbox += ["--ro-bind", program, f"/bin/{name}"]
    for name in ("nix", "root", "media"):
        sandbox += ["--bind", root / name, f"/{name}"]
    sandbox += ["--ro-bind", root / "passwd", "/etc/passwd"]
    account = f"operator:x:{os.getuid()}:{os.getgid()}::/root:/bin/sh\n"
    write_tree(root, {"nix": None, "root": None, "media/empty": None, "passwd": account})
    environment = user_environment("/root", PATH="/bin")
    program = shutil.which("bwrap")
    return lambda script: run(program, *sandbox[1:], "sh", "-ec", script, env=environment).stdout


def test_create_carry_install_serve_upgrade_and_roll_back(triton_env, tmp_path, scratch):
    secret, public = make_keys(tmp_path)
    host = bare_host(scratch)
    environment = user_environment(
        tmp_path, PATH=os.environ["PATH"], TRITON_MODEL_REPOSITORY=tmp_path / "models"
    )

    def release(name, factor, *flags):
        source = write_tree(tmp_path / name, python_model("scale", f"x * {factor}"))
        command = triton_env / "bin/triton-runtime"
        run(command, "models", "add", "scale", source / "scale", env=environment)
        bundle = scratch / f"media/{name}.bundle"
        options = ("--key", secret, "--model", "scale", *flags)
        run(command, "bundle", "create", bundle, triton_env, *options, env=environment)
        return bundle

    def ask():
        embedding, scaled = (json.loads(line)["outputs"][0] for line in host(ASK).splitlines())
        assert embedding["shape"] == [1, 384]
        return scaled["data"]

    first = release("triton", 2)
    shutil.copy(public, scratch / "media")
    assert (
        host("echo /nix/* /usr/bin/*; cat /proc/net/route").splitlines()[0] == "/nix/* /usr/bin/*"
    )
    host(documented("docs/air-gap.md", "With Nix alone"))
    assert ask() == [2, 4]

    update = release("update", 3, "--since", first)
    assert update.stat().st_size < 10**6
    commands = [ASK.split("\n")[1], f"nix-env --profile /{PROFILE} --rollback"]
    host(f"{commands[0]}\ntriton-runtime bundle install ../update.bundle --trust ../release.public")
    assert ask() == [3, 6]
    host(f"{commands[0]}\nTRITON_MODEL=scale triton-resolve-model")
    (provenance,) = scratch.glob("root/.cache/triton-resolve/*.scale.*.provenance.json")
    assert json.loads(provenance.read_text())["source_identity"] == f"{tmp_path}/update/scale"

    host(commands[-1])
    assert ask() == [2, 4]
