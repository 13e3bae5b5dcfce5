"""The manifest's hook and service, run in bash as Flox would run them. Flox itself is not here."""

import socket

import pytest
import tomllib

from support import CHECKOUT, echo, run, user_environment, write_tree
from support.servers import running_server

MANIFEST = tomllib.loads((CHECKOUT / ".flox/env/manifest.toml").read_text())
HOOK = f"umask 077\n{MANIFEST['hook']['on-activate']}"


@pytest.fixture
def flox(triton_env, tmp_path):
    """The variables that Flox sets before the hook."""
    (tmp_path / "run").symlink_to(triton_env)
    return user_environment(
        tmp_path,
        PATH=f"{tmp_path}/run/bin:/usr/bin:/bin",
        FLOX_ENV=tmp_path / "run",
        FLOX_ENV_CACHE=tmp_path / "cache",
        FLOX_ENV_PROJECT=CHECKOUT,
    )


def activate(environment):
    """Only exports outlive the hook."""
    exported = run("bash", "-c", f"{HOOK}\nenv -0", env=environment).stdout
    return dict(entry.split("=", 1) for entry in exported.split("\0") if entry)


def test_the_hook_and_the_service_serve_packages_and_examples(flox):
    activated = activate(flox)
    assert activated["TRITON_BACKEND_DIR"] == f"{flox['FLOX_ENV_CACHE']}/backends"
    assert activated["TRITON_MODEL_REPOSITORY"] == f"{flox['FLOX_ENV_CACHE']}/models"
    service = ["bash", "-c", MANIFEST["services"]["tritonserver"]["command"]]
    with running_server(service, activated) as client:
        activate(flox)
        for model in ("identity_fp32", "onnx_identity", "identity_ensemble"):
            assert echo(client, model) == [1, 2]
        text = {"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": ["hello"]}
        assert client.infer("minilm", {"inputs": [text]})["embedding"]["shape"] == [1, 384]
        # A server that listened everywhere would answer on the rest of the loopback range.
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", client.port))
    assert not client.is_ready()


def test_the_manuals_manifest_installs_packages_that_we_publish():
    page = (CHECKOUT / "docs/flox.md").read_text()
    installed = tomllib.loads(page.split("```toml")[1].split("```")[0])["install"]
    for name, entry in installed.items():
        assert (CHECKOUT / f".flox/pkgs/{name}.nix").exists()
        assert entry == {"pkg-path": f"your-org/{name}", "pkg-group": name}
    assert "triton-server" in installed


def test_the_hook_keeps_the_users_repository(flox):
    assert (
        activate(flox | {"TRITON_MODEL_REPOSITORY": "/mine"})["TRITON_MODEL_REPOSITORY"] == "/mine"
    )


def test_a_fault_fails_the_activation(flox, tmp_path):
    write_tree(tmp_path, {"models/a/config.pbtxt.template": "@UNKNOWN@"})
    result = run("bash", "-c", HOOK, env=flox | {"FLOX_ENV_PROJECT": str(tmp_path)}, status=1)
    assert "@UNKNOWN@ is not a token" in result.stderr
