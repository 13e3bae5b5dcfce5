"""Installs that share a cache directory."""

import shutil
from pathlib import Path

import pytest

from support import SAMPLES, snapshot, write_tree
from support.samples import model, under
from triton_runtime.host.owners import RECORD, Owner


def install(root, name):
    return write_tree(root / name, under(f"share/models/{name}", model(1)))


@pytest.mark.parametrize("variable", ["FLOX_ENV_CACHE", "XDG_CACHE_HOME"])
def test_each_finds_its_own_models_and_leaves_the_others_alone(user, variable):
    user.variables = {variable: user.root / "cache"}

    def resolve(prefix):
        file = Path(user.run("resolve-model", FLOX_ENV=prefix).stdout.strip())
        return file, Path(user.run("setup-models", FLOX_ENV=prefix).stdout.strip())

    one, other = install(user.root, "one"), install(user.root, "other")
    assert "resolved one in" in user.run("resolve-model", FLOX_ENV=one).stderr
    file, first = resolve(one)
    before = snapshot(first)
    others_file, second = resolve(other)
    assert ([path.name for path in second.iterdir()], others_file != file) == (["other"], True)
    assert (snapshot(first), resolve(one), resolve(other)[1]) == (before, (file, first), second)
    shutil.rmtree(one)
    assert (resolve(other)[1], resolve(install(user.root, "next"))[1]) == (second, first)


def test_an_upgrade_keeps_its_directory_and_the_models_that_were_added_to_it(user):
    user.variables = {"FLOX_ENV": (profile := user.root / "profile")}
    profile.symlink_to(install(user.root, "old"))
    user.run("setup-models")
    user.add("mine", write_tree(user.root / "source", model(1)))
    profile.unlink()
    profile.symlink_to(install(user.root, "new"))
    assert "resolved mine, new in" in user.run("resolve-model").stderr


def test_store_paths_are_one_install_while_they_offer_the_same(tmp_path):
    (tmp_path / RECORD).parent.mkdir()
    shutil.copy(SAMPLES / "cache-owner-1.json", tmp_path / RECORD)
    recorded = Owner.of(tmp_path)
    assert recorded.is_same(Owner("/nix/store/newer-triton-env", "python / minilm"))
    assert not recorded.is_same(Owner("/nix/store/newer-triton-env", "python / other"))
