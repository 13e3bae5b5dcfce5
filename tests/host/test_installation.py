from pathlib import Path

import pytest

from support import installation, python_model, run, user_environment, write_tree
from triton_runtime.base.errors import Error
from triton_runtime.base.files import names_in
from triton_runtime.host.installation import install_prefix


@pytest.mark.parametrize("command", ["env/bin/x", "local/bin/x", "tools/x", "shortcut/x"])
def test_the_prefix_is_the_merged_tree_however_a_command_is_reached(tmp_path, command):
    files = {
        "store/server/bin/x": "",
        "store/server/bin/tritonserver": "",
        "env/bin": tmp_path / "store/server/bin",
        "env/backends": None,
        "local/bin/x": Path("../../env/bin/x"),
        "tools/x": tmp_path / "local/bin/x",
        "shortcut": Path("env/bin"),
    }
    assert install_prefix(write_tree(tmp_path, files) / command) == tmp_path / "env"


def test_our_server_comes_before_the_one_on_path(tmp_path):
    installed = installation(tmp_path, PATH=str(tmp_path / "host"))
    with pytest.raises(Error, match=r"tritonserver is not installed.*pip install"):
        installed.server()
    for path in ("host/tritonserver", "prefix/bin/tritonserver", "env/bin/tritonserver"):
        write_tree(tmp_path, {path: ""}).joinpath(path).chmod(0o755)
        assert installed.server() == tmp_path / path


def test_nixos_drops_backends_from_its_profile_so_they_are_found_behind_it(tmp_path):
    files = {
        "store/server/bin/x": "",
        "store/server/bin/tritonserver": "",
        "store/env/bin": tmp_path / "store/server/bin",
        "store/env/backends": None,
        **{f"system/bin/{n}": tmp_path / "store/env/bin" / n for n in ("x", "tritonserver")},
    }
    assert install_prefix(write_tree(tmp_path, files) / "system/bin/x") == tmp_path / "store/env"


@pytest.mark.parametrize("theirs", [{"bin/cargo": ""}, python_model("share/models/theirs", "x")])
def test_another_projects_flox_environment_hides_nothing_of_ours(triton_env, tmp_path, theirs):
    flox = write_tree(tmp_path / "flox", theirs)
    variables = user_environment(tmp_path, FLOX_ENV=flox, FLOX_ENV_CACHE=tmp_path / ".flox/cache")

    def assembled(kind):
        directory = run(triton_env / f"bin/triton-setup-{kind}", env=variables).stdout.strip()
        return set(names_in(Path(directory)))

    assert {"python", "onnxruntime"} <= assembled("backends")
    assert {"minilm", *names_in(flox / "share/models")} <= assembled("models")
