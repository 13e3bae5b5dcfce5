"""A director's days under real systemd. scripts/test --hosts runs these, as root."""

import json
import shlex

import pytest

from support import python_model, write_tree
from support.bundles import Maker
from support.machines import USER, Machine
from support.manual import documented

PATH = "export PATH=/nix/var/nix/profiles/triton/bin:$PATH\n"
FILE = """\
sockets = "state/sockets"
sources = ["beside"]
instances.a.gpus = []
instances.b.gpus = []
profiles.p = { a = ["scale", "near"], b = ["scale"] }
"""
TENSOR = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}
ASK = f"curl -sf localhost:7990/v2/models/scale/infer -d {shlex.quote(json.dumps(TENSOR))}"


@pytest.fixture
def machine(triton_env, scratch):
    maker = Maker(triton_env, write_tree(scratch / "media", python_model("beside/near", "x")))
    maker.create("app.run", maker.scale("models", 0), "--installer")
    maker.create("update.bundle", maker.scale("next", 100), "--since=app.run")
    (maker.root / "director.toml").write_text(FILE)
    with Machine(scratch, maker.root) as booted:
        yield booted


def test_a_director_is_updated_restarted_and_stopped_as_one(machine):
    def status():
        machine.wait_until(f"{PATH}triton-runtime director status")
        return json.loads(machine.run(f"{PATH}triton-runtime director status --json").stdout)

    def releases():
        found = status()
        return {part["release"] for part in (found["router"], *found["instances"])}

    def answer():
        return json.loads(machine.run(ASK).stdout)["outputs"][0]["data"]

    setting_up = documented("docs/systemd.md", "A director").replace("sudo ", "")
    setting_up = setting_up.replace("--user triton", f"--user {USER}").replace(
        "R triton", f"R {USER}"
    )
    machine.run(f"""
        sh app.run
        {PATH}triton-runtime director init /srv/triton
        cp -r director.toml beside /srv/triton
        {setting_up}
        triton-runtime director load p
    """)
    assert answer() == [2]
    (first,) = releases()

    # The instances are replaced under load, and the router after them.
    said = machine.run(f"""
        {PATH}triton-runtime bundle install update.bundle
        triton-runtime director status
        (until [ -e /run/over ]; do {ASK} >/dev/null && echo answered || echo "curl $?"; done) |
            uniq >/run/answers &
        triton-runtime director restart || cat /srv/triton/logs/*
        touch /run/over; wait
    """).stdout
    for news in ("director restart moves to it", "The director is restarted"):
        assert news in said
    assert machine.run("cat /run/answers").stdout == "answered\n"
    for ending in ("restart triton-director", "kill --signal=KILL triton-director"):
        machine.run(f"systemctl --no-block {ending}; sleep 0.2; {ASK}")
    (second,) = releases()
    assert (answer(), second != first) == ([102], True)

    machine.run(f"{PATH}triton-runtime bundle rollback; systemctl restart triton.target")
    assert releases() == {first}
    machine.wait_until(f"{ASK} | grep -F '[2.0]'")

    # The router alone keeps a release that every instance has left.
    machine.run(f"{PATH}triton-runtime bundle rollback 2; systemctl restart triton@a triton@b")
    machine.run(f"{PATH}triton-runtime bundle prune --keep 0; test -e {first}")
    assert releases() == {first, second}

    machine.run("echo 'profiles.unused.c = [' >>/srv/triton/director.toml")
    machine.reboot()
    assert "director.toml:6: " in status()["file_problem"]
    machine.run("systemctl kill --signal=KILL triton@a; sleep 2")
    assert status()["healthy"]
    machine.run("systemctl stop triton.target; sleep 5; ! grep -qs tritonserver /proc/*/comm")
    machine.run("! systemctl is-active triton-director triton@a triton@b")
