"""`triton-runtime service`. tests/hosts starts its units under real systemd."""

import re
from pathlib import Path

import pytest

from support import python_model, run, user_environment, write_tree


@pytest.fixture
def service(triton_env, tmp_path):
    def write(*arguments, status=0, **variables):
        command = (triton_env / "bin/triton-runtime", "service", *arguments)
        environment = user_environment(tmp_path, **variables)
        return run(*command, cwd=tmp_path, env=environment, status=status)

    return write


def verified(result):
    file = Path(result.stdout.strip())
    assert run("systemd-analyze", "verify", file).stderr == ""
    return file


def test_a_system_unit_is_hardened_and_holds_no_secret(service, tmp_path):
    write_tree(tmp_path, {"keys": "a-key-for-the-test\n"})
    options = ("--system", "--output=units", "--host=0.0.0.0", "--api-key-file=keys")
    variables = {"TRITON_ADMIN_KEY": "not-for-a-unit-file", "TRITON_HANG_TIMEOUT": 30}
    result = service("e5=hf://intfloat/e5-small-v2@main", "minilm", *options, **variables)
    assert "TRITON_ADMIN_KEY stays out" in result.stderr
    text = (file := tmp_path / result.stdout.strip()).read_text()
    assert run("systemd-analyze", "verify", file).stderr == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", file)
    assert '"run" "--" "e5=hf://intfloat/e5-small-v2@main" "minilm"\n' in text
    assert f"LoadCredential=TRITON_OPENAI_API_KEY_FILE:{tmp_path}/keys\n" in text
    assert 'Environment="TRITON_HANG_TIMEOUT=30"\n' in text
    assert not re.search("a-key-for|not-for-a", text)


def test_a_users_unit_keeps_a_path_as_text(service, tmp_path):
    write_tree(tmp_path / 'a "$b" 100%', python_model("m", "x"))
    file = verified(service('a "$b" 100%', "--user", "--name=mine.service", "--port=8100"))
    assert file == tmp_path / ".config/systemd/user/mine.service"
    assert rf'"{tmp_path}/a \"$$b\" 100%%"' in file.read_text()
    assert not re.search("User=|Protect", file.read_text())
    assert "8100" not in verified(service("--user", "--name=mine")).read_text()
    file.write_text("my own")
    assert "not written by this" in service("--user", "--name=mine", status=1).stderr


def test_a_unit_serves_and_reloads_a_deployment_file(service, tmp_path):
    write_tree(tmp_path, python_model("m", "x") | {"d.toml": '[models.a]\nsource = "m"'})
    text = verified(service("d.toml", "--user")).read_text()
    assert f'"run" "--" "{tmp_path}/d.toml"\n' in text
    assert re.search(rf'(?m)^ExecReload=.* "reload" "{tmp_path}/d.toml"$', text)
    for content, fault in (
        ('listen = "0.0.0.0:8000"', "Give --api-key-file"),
        ('[models.a]\nsource = "./absent"', "does not exist"),
        ("[models.a]\ncuont = 1", "d.toml:2: "),
    ):
        write_tree(tmp_path, {"d.toml": content})
        assert fault in service("d.toml", "--user", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host=0.0.0.0"], "Give --api-key-file"),
        (["--port=80"], "no privileges for port 80"),
        (["--name=a\nExecStart=b"], "no name for a unit"),
        (["--run-as=a b"], "not a user's name"),
        (["minilmm"], "Did you mean minilm?"),
        (["--system", "--api-key-file=the keys"], "Rename it with no space"),
        (["--system", "."], "/tmp of its own"),
        (["--user", "--api-key-file=absent"], "cannot be read"),
    ],
)
def test_what_would_not_start_is_refused(service, tmp_path, arguments, message):
    write_tree(tmp_path, {"the keys": "a-key-for-the-test\n"})
    assert message in service("--output=units", *arguments, status=1).stderr
    assert not (tmp_path / "units").exists()


def test_a_dynamic_user_must_be_able_to_read_the_models(service, fast):
    write_tree(fast, python_model("m", "x"))
    assert "--run-as" in service(fast, "--system", "--output=units", status=1).stderr
    assert service(fast, "--run-as=daemon", "--output=units").stdout == "units/triton.service\n"
