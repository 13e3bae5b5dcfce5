"""Keys, small store paths, and someone who makes and installs bundles of them."""

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

from support import python_model, run, user_environment, write_tree
from support.commands import User
from support.manual import documented
from support.nix import nix
from support.wheels import wheel
from triton_runtime.host.prefix import PROFILE


def make_keys(directory, name="release-1"):
    directory.mkdir(parents=True, exist_ok=True)
    secret, public = directory / "release.secret", directory / "release.public"
    secret.write_text(nix("nix", "key", "generate-secret", "--key-name", name).stdout)
    public.write_text(
        nix("nix", "key", "convert-secret-to-public", input=secret.read_text()).stdout
    )
    return secret, public


def add_to_store(directory, files):
    """A content-addressed path, which Nix would take unsigned."""
    return Path(nix("nix-store", "--add", write_tree(directory, files)).stdout.strip())


WEIGHTS = random.Random(0).randbytes(300_000)


class Operator(User):
    def __init__(self, root, store):
        super().__init__(root, PATH=os.environ["PATH"])
        self.secret, self.public = make_keys(root)
        self.store, self.profile = store, store / PROFILE

    def package(self, text):
        files = {"bin/triton-serve": text, "share/weights": WEIGHTS}
        return add_to_store(self.root / "packages" / text / "small-1.0", files)

    def create(self, name, *arguments, **options):
        command = ("bundle", "create", self.root / name, *arguments, "--key", self.secret)
        return self.run(*command, **options)

    def install(self, name, *arguments, trust=None, **options):
        flags = ("--trust", trust or self.public, "--store", self.store, *arguments)
        return self.run("bundle", "install", self.root / name, *flags, **options)

    def installed(self, path):
        """Read through the profile, as if the store were mounted."""
        mount = ("bwrap", "--dev-bind", "/", "/", "--bind", self.store / "nix", "/nix")
        return run(*mount, "cat", f"/{PROFILE}/{path}").stdout

    def ask(self, command, *arguments, **options):
        """One of the commands that need only the store."""
        flags = ("--store", self.store, "--json")
        said = self.run("bundle", command, *arguments, *flags, **options)
        return json.loads(said.stdout) if said.stdout else said.stderr

    def roll_back(self):
        nix("nix-env", "--profile", self.profile, "--rollback", store=self.store)

    def first_install(self, name, public=None):
        """The manual's commands, for a store of ours."""
        work = write_tree(self.root / "bare", {"empty": None})
        shutil.copy(self.root / name, work / "triton.bundle")
        shutil.copy(public or self.public, work / "release.public")
        (self.store / "nix").mkdir(parents=True, exist_ok=True)
        mount = ("bwrap", "--dev-bind", "/", "/", "--bind", self.store / "nix", "/nix")
        script = documented("docs/air-gap.md", "With Nix alone")
        options = {"cwd": work / "empty", "env": self.environment(), "text": True}
        return subprocess.run([*mount, "sh", "-c", script], capture_output=True, **options)


class Maker:
    """Someone with the built commands, a key, and an index that has one wheel."""

    def __init__(self, prefix, root, **variables):
        self.root, self._program = root, prefix / "bin/triton-runtime"
        wheel("factor", 2)(root / "index")
        pip = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": root / "index", "PIP_CONFIG_FILE": "/dev/null"}
        self.environment = user_environment(root, PATH=os.environ["PATH"], **pip, **variables)
        self.run("keygen")

    def run(self, *arguments, under=(), status=0):
        command = (*under, self._program, "bundle", *arguments)
        return run(*command, cwd=self.root, env=self.environment, status=status)

    def create(self, name, *arguments, **options):
        return self.run("create", name, *arguments, "--key", "release.secret", **options)

    def scale(self, directory, addend):
        files = python_model("scale", f"x * factor.VERSION + {addend}", "import factor")
        return write_tree(self.root / directory, files | {"scale/requirements.txt": "factor"})

    def packages(self, name):
        listed = json.loads(self.run("inspect", name, "--json").stdout)
        return [re.sub(r"-[\d.+]+$", "", Path(root).name[33:]) for root in listed["roots"]]
