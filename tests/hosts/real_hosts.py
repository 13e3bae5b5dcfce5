"""Bundles and the NixOS unit on a booted Debian. scripts/test --hosts runs these, as root."""

import json
import re
import sys

import pytest

from support import CHECKOUT, python_model, run, write_tree
from support.bundles import Maker
from support.machines import IMAGE, NIX, USER, Machine
from support.manual import documented
from support.upstream import unit_of
from triton_dev import build
from triton_dev.nix import Store

ASK = """curl --silent --fail localhost:8000/v2/models/scale/infer {} --data '{{"inputs": [
    {{"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [1]}}]}}'"""
SYSTEM_WIDE = "export PATH=/nix/var/nix/profiles/triton/bin:$PATH\n"
IN_PREFIX = "export PATH=~/triton/bin:$PATH\n"
NIX_STORE = "--bind-ro=/nix/store"
GET_NIX = f"apt-get install --yes --no-install-recommends {NIX} >/dev/null 2>&1"


@pytest.fixture
def machine(media, scratch):
    with Machine(scratch, media) as booted:
        booted.run("! command -v nix && ! command -v python3 && ! ls /nix")
        yield booted


def answer(machine, options=""):
    machine.wait_until(ASK.format(options))
    return json.loads(machine.run(ASK.format(options)).stdout)["outputs"][0]["data"]


def release_of(machine, path, user):
    server = json.loads(machine.run(f"{path}triton-runtime status --json", user).stdout)["server"]
    assert server["release"]
    return server["release"], server["installed_release"]


def update_and_roll_back(machine, path, user, control, options=""):
    first, _ = release_of(machine, path, user)
    machine.run(f"{path}triton-runtime bundle install update.bundle", user)
    running, second = release_of(machine, path, user)
    assert (running, answer(machine, options)) == (first, [2])
    machine.run(f"{control} restart triton", user)
    assert (release_of(machine, path, user), answer(machine, options)) == ((second, second), [102])
    machine.run(f"{path}triton-runtime bundle rollback; {control} restart triton", user)
    assert (release_of(machine, path, user), answer(machine, options)) == ((first, first), [2])


def test_a_users_install_and_service_outlive_a_reboot(machine):
    script = f"""
        sh app.run --prefix ~/triton
        {IN_PREFIX}triton-runtime service
        systemctl --user daemon-reload && systemctl --user enable --now triton
    """
    machine.run(script, USER)
    assert answer(machine) == [2]
    machine.reboot()
    assert answer(machine) == [2]
    update_and_roll_back(machine, IN_PREFIX, USER, "systemctl --user")

    machine.run("systemctl --user disable --now triton", USER)
    machine.run(f"{IN_PREFIX}triton-runtime service --run-as {USER} --output ~/units scale", USER)
    machine.run(f"cp ~{USER}/units/* /etc/systemd/system; systemctl start triton")
    assert answer(machine) == [2]
    assert release_of(machine, IN_PREFIX, USER)
    machine.run("! ls /nix")


def test_roots_install_and_service_live_with_a_nix_that_comes_later(machine):
    key = "--header 'Authorization: Bearer a-key-for-the-test'"
    script = f"""
        sh app.run
        (umask 077; echo a-key-for-the-test >/root/100%)
        {SYSTEM_WIDE}triton-runtime service --api-key-file /root/100%
        systemctl daemon-reload && systemctl enable --now triton
    """
    machine.run(script)
    assert answer(machine, key) == [2]
    machine.run(ASK.format(""), status=22)
    machine.run("systemd-analyze security --threshold=25 triton")
    machine.reboot()
    assert answer(machine, key) == [2]

    machine.run(GET_NIX)
    machine.run("systemctl stop triton; nix-store --gc; nix-store --verify --check-contents")
    machine.run("systemctl start triton")
    update_and_roll_back(machine, SYSTEM_WIDE, "root", "systemctl", key)
    pruned = machine.run(f"{SYSTEM_WIDE}triton-runtime bundle prune --keep 0 --json").stdout
    assert len(json.loads(pruned)["paths"]) == 2


def test_an_install_through_a_nix_daemon(machine):
    script = f"""
        {GET_NIX}
        usermod --append --groups nix-users {USER}
        sh app.run
    """
    machine.run(script)
    own = f"{SYSTEM_WIDE}triton-runtime bundle install update.bundle --profile ~/profile"
    machine.run(f"{own} --trust release.public", USER)
    machine.run("nix-store --gc")
    machine.run("~/profile/bin/triton-runtime service; systemctl --user start triton", USER)
    assert answer(machine) == [102]

    # A prefix of the user's own hides nothing of the host's store.
    machine.run("systemctl --user stop triton; sh app.run --prefix ~/triton", USER)
    script = f"{IN_PREFIX}triton-runtime service; systemctl --user daemon-reload"
    machine.run(f"{script}; systemctl --user start triton", USER)
    assert answer(machine) == [2]


def test_the_image_in_rootless_podman(machine):
    # A user may mount /proc only where a whole one is in view, and nspawn covers parts of its own.
    machine.run("mkdir /run/whole; mount -t proc none /run/whole")
    _, load, start = documented("docs/air-gap.md", "An image").splitlines()
    assert IMAGE in machine.run(load, USER).stdout
    assert "--read-only" in start
    alone = "--detach --name=triton --cgroups=disabled --network=none"
    start = re.sub(r"--publish \S+", alone, start)

    def serves():
        machine.run(start, USER)
        machine.wait_until("podman exec triton triton-runtime status", USER)
        said = machine.run("podman exec triton triton-infer -m scale [[1]]", USER).stdout
        return json.loads(said)["outputs"][0]["data"] == [2]

    assert serves()
    (seen,) = json.loads(machine.run("podman inspect triton", USER).stdout)
    assert [mount["Destination"] for mount in seen["Mounts"]] == ["/var/lib/triton"]
    assert seen["Config"]["Labels"]["org.opencontainers.image.title"] == "triton-runtime"
    machine.run(f"podman rm --force triton; podman rmi {IMAGE}", USER)

    machine.run("podman pull docker-archive:triton.oci", USER)
    assert serves()
    machine.run("podman healthcheck run triton", USER)


def test_a_deployment_file_as_a_service_and_as_an_image(machine):
    machine.run(f"sh file.run; {SYSTEM_WIDE}triton-runtime service; systemctl start triton")
    assert answer(machine) == [2]
    machine.run("systemctl reload triton; systemctl stop triton")

    machine.run(f"""
        {SYSTEM_WIDE}echo 'sources = ["other=scale"]' >/srv/app.toml
        (umask 077; echo an-admin-key-for-the-test >/etc/admin.key)
        TRITON_ADMIN_KEY_FILE=/etc/admin.key triton-runtime service /srv/app.toml
        systemctl daemon-reload; systemctl start triton
        echo 'sources = ["scale"]' >/srv/app.toml; systemctl reload triton
        {ASK.format("")}
        echo 'sources = [' >/srv/app.toml; ! systemctl reload triton
        {ASK.format("")}; systemctl stop triton
    """)

    machine.run("mkdir /run/whole; mount -t proc none /run/whole")
    machine.run("podman load --input file.oci", USER)
    start = "podman run --read-only --shm-size 1g --cgroups=disabled --network=host"
    assert "with no key" in machine.run(f"{start} {IMAGE}", USER, status=1).stderr
    key = "a-key-for-the-test"
    machine.run(f"{start} --detach --name=triton --env TRITON_OPENAI_API_KEY={key} {IMAGE}", USER)
    assert answer(machine, f"--header 'Authorization: Bearer {key}'") == [2]
    machine.wait_until("podman exec triton triton-runtime status", USER)


def test_the_first_release_installs_a_new_bundle(media, triton_env, scratch):
    """It is here since it needs the project's history."""
    run("sh", "-ec", 'git archive 8f417e6 python | tar -xC "$0"', scratch, cwd=CHECKOUT)
    maker = Maker(triton_env, scratch)
    maker.create("new.bundle", maker.scale("models", 0))
    released = (sys.executable, "-m", "triton_runtime", "bundle")
    environment = maker.environment | {"PYTHONPATH": str(scratch / "python")}
    assert "keygen" not in run(*released, "--help", env=environment).stdout
    flags = ("--trust=release.public", "--store=root")
    run(*released, "install", "new.bundle", *flags, cwd=scratch, env=environment)
    script = f"{SYSTEM_WIDE}triton-runtime demo --once"
    mount = ("bwrap", "--dev-bind", "/", "/", "--bind", scratch / "root/nix", "/nix")
    assert "scale: " in run(*mount, "sh", "-ec", script, env=maker.environment).stdout


def test_the_nixos_modules_unit_serves_with_a_key_and_tls(scratch):
    """As nixpkgs writes it, with the packages of the offline base, on a host that is not NixOS."""
    options = """
        models = [
          pkgs.triton-runtime.triton-model-minilm (us + "/template/models") "/media/models/scale"
        ];
        host = "0.0.0.0"; apiKeyFile = "/root/keys";
        tls = { certificateFile = "/root/cert.pem"; keyFile = "/root/key.pem"; };
    """
    text, derivation = unit_of(options)
    installed = build.build(Store(), derivation, scratch / "result")
    media = write_tree(scratch / "media", python_model("models/scale", "x * 2"))
    with Machine(scratch, media, NIX_STORE) as machine:
        write_tree(machine.tree, {"etc/systemd/system/triton.service": text})
        write_tree(secrets := machine.tree / "root", {"keys": "a-key-for-the-test\n"})
        issuing = "openssl req -x509 -newkey rsa -nodes -subj /CN=localhost -keyout key.pem"
        run(*issuing.split(), "-out", "cert.pem", cwd=secrets)
        assert not machine.run("systemd-analyze verify triton.service").stderr
        machine.run("systemctl daemon-reload; systemctl start triton")
        curl = "curl --silent --cacert /root/cert.pem https://localhost:8000"
        key = "--header 'Authorization: Bearer a-key-for-the-test'"
        assert "key" in machine.run(f"{curl}/v1/models").stdout
        example = CHECKOUT / "template/models/stem/example.json"
        body = json.dumps({"inputs": json.loads(example.read_bytes())["inputs"]})
        assert (
            "serv model" in machine.run(f"{curl}/v2/models/stem/infer {key} --data '{body}'").stdout
        )
        body = json.dumps({"model": "minilm", "input": "hello"})
        (one,) = json.loads(machine.run(f"{curl}/v1/embeddings {key} --data '{body}'").stdout)[
            "data"
        ]
        assert len(one["embedding"]) == 384
        machine.run("systemctl reload triton")
        machine.run(f"{curl}/v2/models/scale/ready {key} --fail")
        assert json.loads(machine.run(f"{installed}/bin/triton-runtime status --json").stdout)[
            "healthy"
        ]
        assert (
            machine.run("stat --format=%U /proc/$(systemctl show -P MainPID triton)").stdout
            != "root\n"
        )


@pytest.mark.parametrize(
    ("instances", "admin_key"),
    [
        ("", 'adminKeyFile = "/root/admin";'),
        ("[instances.cpu]\ngpus = []\n", ""),
    ],
    ids=["one server with a given admin key", "a director that makes its own"],
)
def test_the_nixos_modules_unit_reloads_a_deployment_file(scratch, instances, admin_key):
    text, derivation = unit_of(f"""
        deploymentFile = "/srv/triton/triton.toml"; models = [ (us + "/template/models") ];
        host = "0.0.0.0"; port = 9000; apiKeyFile = "/root/keys"; {admin_key}
    """)
    build.build(Store(), derivation, scratch / "result")
    tables = f'{instances}[models.packaged]\nsource = "stem"\n[models.scale]\nsource = "%s"\n'
    files = {"triton.toml": tables % "./old/scale"}
    files |= python_model("old/scale", "x * 2") | python_model("new/scale", "x * 3")
    ask = ASK.replace(":8000", ":9000").format("--header 'Authorization: Bearer a-key-for-users'")
    with Machine(scratch, write_tree(scratch / "media", {"none": ""}), NIX_STORE) as machine:

        def scaled():
            return json.loads(machine.run(ask).stdout)["outputs"][0]["data"]

        def reload_with(edited, status):
            write_tree(machine.tree, {"srv/triton/triton.toml": edited})
            machine.run("systemctl reload triton", status=status)

        write_tree(machine.tree, {"etc/systemd/system/triton.service": text})
        write_tree(machine.tree / "srv/triton", files)
        write_tree(machine.tree / "root", {"keys": "a-key-for-users", "admin": "a-key-for-admins"})
        assert not machine.run("systemd-analyze verify triton.service").stderr
        machine.run("systemctl daemon-reload; systemctl start triton")
        started = machine.run("systemctl show -P MainPID triton").stdout
        machine.wait_until(ask)
        assert scaled() == [2]
        machine.wait_until(ask.replace("scale/infer", "packaged/ready").partition(" --data")[0])

        reload_with(tables % "./new/scale", 0)
        assert scaled() == [3]
        for fault, cause in (
            ('listen = "0.0.0.0:8000"', "host and port give 0.0.0.0:9000"),
            ("listen = [", "is not valid TOML"),
        ):
            reload_with(f"{fault}\n{tables % './old/scale'}", 1)
            machine.wait_until(f"journalctl --unit=triton | grep '{cause}'")
            assert scaled() == [3]
        assert machine.run("systemctl show -P MainPID triton").stdout == started
