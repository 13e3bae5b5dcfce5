from pathlib import Path

import pytest

from support import installation, write_tree
from triton_runtime.base.errors import Error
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
