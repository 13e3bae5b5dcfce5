"""From sources to one signed file, and from that file to a right answer on a bare host."""

import json
import re
import shutil
import socket
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import python_model, run, write_tree
from support.bare_host import BareHost
from support.bundles import Maker
from support.gpus import driver
from support.hub import MODELS
from support.manual import documented
from support.running import NETWORK
from triton_runtime.client.tensors import cosine

pytestmark = pytest.mark.slow

# all-MiniLM-L6-v2's embedding of "hello" starts with these, in PyTorch.
HELLO = [-0.0628, 0.0550, 0.0522, 0.0858, -0.0827]
SERVE = """
triton-runtime run >&2 &
until triton-runtime status >/dev/null; do kill -0 $!; sleep 0.2; done
"""
STOP = "\nkill $!; wait $!"
IN_PREFIX = 'export PATH="$HOME/triton/bin:$PATH"\n'
EMBED = """
import json, urllib.request
body = json.dumps({"model": %r, "input": "hello"}).encode()
with urllib.request.urlopen("http://127.0.0.1:8000/v1/embeddings", body) as reply:
    print(json.load(reply)["data"][0]["embedding"][:5])
"""


@pytest.fixture(scope="module")
def maker(triton_env, tmp_path_factory):
    made = Maker(triton_env, tmp_path_factory.mktemp("maker"), **NETWORK)
    sources = (f"hf://{MODELS['xenova']}", made.scale("models", 0))
    said = made.create("app.run", *sources, "--installer", "--date=2026-01-01").stderr
    (made.root / "app.sha256").write_text(said.splitlines()[-1])
    update = (sources[0], made.scale("next", 100), "--since=app.run", "--no-trial")
    made.create("update.bundle", *update)
    yield made
    shutil.rmtree(made.root)


def bare(root, maker, **options):
    host = BareHost(root, **options)
    host.carry(*(maker.root / name for name in ("app.run", "app.sha256", "update.bundle")))
    return host


@pytest.fixture
def host(maker, scratch):
    return bare(scratch, maker)


@pytest.fixture(scope="module")
def installed(maker):
    """No test changes its release."""
    host = bare(maker.root / "installed", maker)
    host.run("umask 077; sh app.run --prefix ~/triton")
    assert (host.home / "triton").stat().st_mode & 0o777 == 0o700
    return host


def answers(result):
    return [json.loads(line)["outputs"][0]["data"] for line in result.stdout.splitlines()]


def test_it_holds_only_the_backends_that_its_models_need(maker):
    assert maker.packages("app.run") == [
        *("triton-server", "triton-python-backend", "triton-transformers-backend")
    ]
    maker.create("plain", "minilm", "--no-trial")
    assert maker.packages("plain") == [
        *("triton-server", "triton-model-minilm-contents"),
        *("triton-onnxruntime-backend", "triton-python-backend"),
    ]
    assert "is whole" in maker.run("verify", "app.run", "--trust", "release.public").stdout
    assert (maker.root / "update.bundle").stat().st_size < 10**6


def test_it_names_the_package_that_it_lacks(maker):
    config = 'backend: "fil" input { name: "input__0" data_type: TYPE_FP32 dims: 2 }'
    write_tree(maker.root, {"trees/config.pbtxt": config, "trees/1/xgboost.json": "{}"})
    assert "triton-forest-backend" in maker.create("no", "trees", status=1).stderr
    assert not (maker.root / "no").exists()


@pytest.mark.parametrize(
    "need", ["open({file!r})", "socket.create_connection(('127.0.0.1', {port}))"]
)
def test_the_trial_has_only_the_release(maker, tmp_path, need):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        facts = {"file": str(maker.root / "release.public"), "port": listener.getsockname()[1]}
        files = python_model("needy", "x", f"import socket; {need.format(**facts)}")
        source, file = write_tree(tmp_path / "models", files), tmp_path / "b"
        said = maker.create(file, source, status=1).stderr
        assert re.search(r"needy.*(FileNotFound|ConnectionRefused)(.|\n)*--no-trial", said)
        assert not file.exists()
        if "open" in need:
            forbidding = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns")
            forbidding += ("--uid", "1000")
            assert "forbids namespaces" in maker.create(file, source, under=forbidding).stderr


def test_the_manuals_journey(host, maker):
    manual = documented("docs/air-gap.md", "Installing").replace(" run\n", " --version\n")
    assert "app.run: OK" in host.run(manual).stdout
    assert host.run("echo /nix/* /tmp/.t*").stdout == "/nix/* /tmp/.t*\n"
    ask = f"{SERVE}triton-infer -m scale [[1,2]]"
    assert answers(host.run(IN_PREFIX + ask + STOP)) == [[2, 4]]

    # The update arrives under a running server.
    script = f"""{IN_PREFIX}{SERVE}
        {documented("docs/air-gap.md", "Updating").splitlines()[-1]} >&2
        triton-runtime bundle prune --keep 0 >&2
        triton-runtime status --json >status.json
        triton-runtime status >status.txt
        triton-runtime bundle list --json >list.json
        triton-infer -m scale [[1,2]]{STOP}
        {ask}{STOP}
        triton-runtime bundle rollback >&2
        {ask}{STOP}
    """
    assert answers(host.run(script)) == [[2, 4], [102, 104], [2, 4]]
    server = json.loads((host.media / "status.json").read_text())["server"]
    old, new = json.loads((host.media / "list.json").read_text())["releases"]
    assert (server["release"], server["installed_release"]) == (old["release"], new["release"])
    assert (old["running"], new["running"], new["current"]) == (True, False, True)
    assert "Another is installed" in (host.media / "status.txt").read_text()


def test_a_hub_model_is_served_and_answers_by_its_id(installed):
    code = EMBED % MODELS["xenova"]
    serve = SERVE.replace(" run ", f" run hf://{MODELS['xenova']} ")
    found = inside(installed, code, before=serve, after=STOP).stdout
    assert cosine(json.loads(found), HELLO) > 0.9999


def inside(host, code, *options, before="", after="", status=0):
    """Run Python as a command of the prefix would run. It is the release's own."""
    (base,) = host.home.glob("triton/nix/store/*-triton-base")
    (host.media / "code.py").write_text(code)
    python = f"/nix/store/{base.name}/bin/python3"
    launcher = "~/triton/nix/var/triton-runtime/launcher"
    entering = f"{launcher}/lib/ld.so --library-path {launcher}/lib {launcher}/bin/python3 -IS"
    entering += " -c 'from triton_runtime.shipping.site.enter import main; main()' ~/triton"
    script = f"{IN_PREFIX}{before}\n{entering} {python} /media/code.py 'a  b' '' {after}"
    return host.run(script, *options, status=status)


def test_the_bare_host_can_make_a_bundle_too(installed):
    script = """
        cd ~; triton-runtime bundle keygen own >&2
        triton-runtime bundle create own.bundle scale --key own.secret
    """
    assert "1 of 1 answered" in installed.run(IN_PREFIX + script).stderr


def test_inside_is_as_outside(installed):
    code = """if True:
        import json, os, sys
        open("made-here", "w").write(sys.stdin.read())
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
        seen = [os.getuid(), os.getgid(), os.getcwd(), sys.argv[1:], os.environ["WORD"]]
        seen += [int(status["CapEff"], 16), os.umask(0), len(open("/dev/urandom", "rb").read(3))]
        print(json.dumps([*seen, sorted(os.listdir("/")), os.getpid() == int(os.environ["PID"])]))
        sys.exit(42)
    """
    before = "ls / >top; umask 027; export WORD='a $b' PID=$$; cd ~; exec <<END\nsaid\nEND\nexec \\"
    result = inside(installed, code, before=before, status=42)
    top = sorted([*(installed.media / "top").read_text().split(), "nix"])
    assert json.loads(result.stdout) == [
        *(1000, 1000, "/home/operator", ["a  b", ""], "a $b", 0, 0o027, 3, top, True)
    ]
    assert (installed.home / "made-here").read_text() == "said\n"
    inside(installed, "import os; os.kill(os.getpid(), 15)", status=128 + 15)
    assert installed.run(f"{IN_PREFIX}triton-runtime nothing", status=2).stderr.startswith("Usage")


def test_a_store_of_the_hosts_own_stays_in_view(installed, tmp_path):
    store = write_tree(tmp_path, {"store/theirs/file": "theirs", "var/file": "var"})
    code = "print(open('/nix/store/theirs/file').read(), open('/nix/var/file').read())"
    try:
        assert inside(installed, code, "--ro-bind", store, "/nix").stdout == "theirs var\n"
    finally:
        (installed.root / "nix").rmdir()


def test_the_hosts_gpu_driver_is_found(installed, tmp_path):
    card = '{"GPU-0", "NVIDIA L4", 23034, 22000, 34, 0, 0, 0}'
    libraries = driver(SimpleNamespace(root=installed.media, variables={}), card)
    variables = f"LD_LIBRARY_PATH=/media/{libraries.name} TRITON_SKIP_STUB_CHECK=1"
    said = installed.run(f"{IN_PREFIX}{variables} TRITON_PREFLIGHT_JSON=1 triton-preflight")
    assert "NVIDIA L4" in said.stdout + said.stderr

    # It is setuid, so it must run before the namespace is entered.
    write_tree(tmp_path, {"modprobe": '#!/bin/sh\necho "$@"; [ -d /nix/store ] || echo outside'})
    (tmp_path / "modprobe").chmod(0o755)
    loaded = ("--tmpfs", "/proc/driver", "--dir", "/proc/driver/nvidia")
    program = ("--ro-bind", tmp_path / "modprobe", "/usr/bin/nvidia-modprobe")
    assert inside(installed, "", *loaded, *program).stdout == "-u -c=0\noutside\n"


def test_as_root_it_installs_to_nix(maker, scratch):
    host = bare(scratch, maker, user=0)
    command = host.run("umask 077; sh app.run").stdout.strip()
    assert command == "/nix/var/nix/profiles/triton/bin/triton-runtime"
    assert {path.stat().st_mode & 0o005 for path in (scratch / "nix").glob("*/")} == {0o005}
    script = f"""
        sh app.run --prefix ~/triton >&2
        {IN_PREFIX}triton-runtime bundle install update.bundle >&2
        {SERVE}triton-infer -m scale [[1]]{STOP}
        export PATH={Path(command).parent}:$PATH
        {SERVE}triton-infer -m scale [[1]]{STOP}
    """
    assert answers(host.run(script, "--disable-userns")) == [[102], [2]]
    assert not (host.home / "triton/nix/store").exists()
    run("nix-store", "--store", scratch, "--verify", "--check-contents")


def test_a_later_installer_is_checked_by_what_is_installed(installed, maker, triton_env, tmp_path):
    stranger = Maker(triton_env, tmp_path)
    (server,) = json.loads(maker.run("inspect", "app.run", "--json").stdout)["roots"][:1]
    stranger.create("other.run", server, "--installer", "--since", maker.root / "app.run")
    installed.carry(tmp_path / "other.run")
    said = installed.run("sh other.run --prefix ~/triton", status=1).stderr
    assert "its own code checks" in said
    assert "the key that you trust" in said
    assert "is an update to app.run" in installed.run("sh other.run --prefix ~/b", status=1).stderr
    installed.run("sh app.run --prefix ~/triton")
    assert len(list(installed.home.glob("triton/nix/var/nix/profiles/*-link"))) == 1


def test_a_damaged_file_changes_nothing(host, maker):
    whole = (maker.root / "app.run").read_bytes()
    start = int(re.search(rb"byte (\d+)", whole)[1])
    flips = (whole.index(b"It runs in"), start // 2, start + 2000, len(whole) - 10**6)
    for at in flips:
        (host.media / "bad.run").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert "damaged" in host.run("sh bad.run --prefix ~/t", status=1).stderr
    for size in (start // 2, start + 2000, len(whole) - 1):
        (host.media / "bad.run").write_bytes(whole[:size])
        assert "cut short" in host.run("sh bad.run --prefix ~/t", status=1).stderr
    assert list(host.home.iterdir()) == []


def test_each_refusal_names_the_way(host):
    def refusal(script, *options, status=1):
        return host.run(script, *options, status=status).stderr

    assert "Give --prefix DIR, or run as root" in refusal("sh app.run")
    assert "--prefix DIR" in host.run("sh app.run --help").stdout
    assert "Did you mean" in refusal("sh app.run --prefx a", status=2)
    assert "cannot come from a pipe" in refusal("head -c 4096 app.run | sh")
    assert "Give another --prefix" in refusal("sh app.run --prefix /opt/triton")
    said = refusal("sh app.run --prefix ~/t", "--disable-userns")
    assert re.search("forbids user namespaces .* as root", said)
    small = ("--size", str(10**8), "--tmpfs", "/home/operator")
    assert re.search(r"needs .* of space", refusal("sh app.run --prefix ~/t", *small))
    assert list(host.home.iterdir()) == []
    write_tree(host.home, {"t/bin/triton-runtime": "from pip"})
    assert "another install's" in refusal("sh app.run --prefix ~/t")


def test_a_killed_install_is_cleared_up_in_any_place_with_any_name(host):
    script = """
        prefix=$HOME/"a \\$b, 'c': é"
        sh app.run --prefix "$prefix" &
        until ls "$prefix"/nix/store/.triton-draft-* >/dev/null 2>&1; do kill -0 $!; done
        kill -9 $!; wait $! || ls -d ~/.triton-installer.*
        sh app.run --prefix "$prefix" >&2
        "$prefix/bin/triton-runtime" bundle list >&2
    """
    # Its first choice of a directory has no room.
    assert ".triton-installer." in host.run(script, "--size", "4096", "--tmpfs", "/tmp").stdout
    assert [*host.home.glob(".triton*"), *host.home.glob("*/nix/store/.*")] == []


DEPLOYMENT = """
listen = "127.0.0.1:8200"

[models.short]
source = "hf://%s"
max_input_tokens = 16

[models.lazy]
source = "models/scale"
count = 2
load_on_demand = true
"""
ASK_DEPLOYMENT = """
import json, urllib.request
def ask(route, body=None):
    url = "http://127.0.0.1:8200" + route
    return json.load(urllib.request.urlopen(url, body and json.dumps(body).encode()))
tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [3]}
print(json.dumps([
    [one["name"] for one in ask("/v2/repository/index", {"ready": True})],
    ask("/v1/embeddings", {"model": "short", "input": "word " * 100})["usage"]["prompt_tokens"],
    ask("/v2/models/lazy/infer", {"inputs": [tensor]})["outputs"][0]["data"],
    ask("/v2/models/lazy/config")["instance_group"][0]["count"],
]))
"""


def test_an_installer_and_an_image_serve_the_deployment_that_they_were_made_from(maker, scratch):
    write_tree(maker.root, {"d.toml": DEPLOYMENT % MODELS["xenova"]})
    assert "2 of 2 answered" in maker.create("d.run", "d.toml", "--installer").stderr
    host = BareHost(scratch / "host")
    host.carry(maker.root / "d.run")
    host.run("sh d.run --prefix ~/triton")
    found = inside(host, ASK_DEPLOYMENT, before=SERVE, after=f"\ntriton-runtime reload >&2{STOP}")
    assert json.loads(found.stdout) == [["short"], 16, [6], 2]

    maker.run("image", "d.run", scratch / "d.oci", "--trust", "release.public", "--tag", "1")
    seen = run("skopeo", "inspect", "--config", f"oci-archive:{scratch}/d.oci:1").stdout
    assert json.loads(seen)["config"]["Cmd"] == ["triton-runtime", "run"]


def test_an_image_is_made_of_a_bundle(maker, scratch):
    arguments = ("image", "app.run", scratch / "a.oci")
    assert "--trust" in maker.run(*arguments, status=1).stderr
    maker.run(*arguments, "--trust", "release.public", "--tag", "1.2")
    seen = json.loads(run("skopeo", "inspect", f"oci-archive:{scratch}/a.oci:1.2").stdout)
    release = json.loads(maker.run("inspect", "app.run", "--json").stdout)["release"]
    assert seen["Labels"]["org.opencontainers.image.revision"] == Path(release).name
    with tarfile.open(scratch / "a.oci") as image:
        layers = (image.extractfile(f"blobs/sha256/{name[7:]}") for name in seen["Layers"])
        names = [name for layer in layers for name in tarfile.TarFile(fileobj=layer).getnames()]
    assert any(name.endswith("-triton-model-scale/1/model.py") for name in names)
    update = ("image", "update.bundle", scratch / "b.oci", "--trust", "release.public")
    assert "only an update" in maker.run(*update, status=1).stderr
