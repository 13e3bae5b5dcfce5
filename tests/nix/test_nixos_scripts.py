"""The script that the NixOS unit runs. real_nixpkgs.py has the module itself."""

import sys

import pytest

from support import CHECKOUT, run, write_tree

CHECK = (sys.executable, "-I", CHECKOUT / "nix/nixos/check_deployment.py")


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("", ["0.0.0.0:9000", "--adds-installed"], None),
        ('listen = "localhost:8000"', ["127.0.0.1:8000"], None),
        ('listen = "[::1]:8000"', ["[::1]:8000"], None),
        ('listen = "127.0.0.1:9000"', ["127.0.0.1:8000"], "host and port give 127.0.0.1:8000"),
        ('\ufefflisten = "0.0.0.0:8000"', ["127.0.0.1:8000"], 'listen is "0.0.0.0:8000"'),
        ("installed = false", ["127.0.0.1:8000"], None),
        ("installed = false", ["127.0.0.1:8000", "--adds-installed"], "TRITON_RUN_INSTALLED"),
        # These are left to `run` and `reload`, which name the line and the fix.
        ("listen = 8000", ["127.0.0.1:8000"], None),
        ("listen = [", ["127.0.0.1:8000"], None),
    ],
)
def test_only_a_file_that_disagrees_with_the_unit_is_refused(tmp_path, text, arguments, cause):
    file = write_tree(tmp_path, {"triton.toml": text}) / "triton.toml"
    said = run(*CHECK, file, *arguments, status=1 if cause else 0).stderr
    assert cause in said if cause else said == ""
