"""Calling the real Nix, with the options of scripts/build."""

import shutil
from pathlib import Path

from support import CHECKOUT, host_environment, run
from triton_dev.nix import Store


def nix(program, *arguments, store=None, **options):
    return run(*Store(store).command(program, *arguments).arguments, **options)


def build(*arguments, link, **options):
    """Run scripts/build as a user does."""
    command = (CHECKOUT / "scripts/build", *arguments, "--out-link", link)
    return run(*command, env=host_environment(), **options)


def last_path(result):
    return Path(result.stdout.splitlines()[-1])


def closure(*paths, store=None):
    return nix("nix-store", "--query", "--requisites", *paths, store=store).stdout.split()


def commit_all(directory):
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@test.example")
    run(*git, "init", "--quiet")
    run(*git, "add", "--all")
    run(*git, "-c", "commit.gpgsign=false", "commit", "--quiet", "--message=test")
    return directory


def copy_checkout(target):
    """A git repository that holds the working tree as it is now."""
    listing = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in filter(None, listing.stdout.split("\0")):
        if (CHECKOUT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target / name)
    return commit_all(target)


def in_empty_root(packages, *shared, also=None):
    """The start of a command that sees only their closure and these paths, and has no network."""
    paths = closure(packages, also or packages)
    (base,) = (path for path in paths if path.endswith("-triton-base"))
    sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--chdir", "/", "--proc", "/proc"]
    sandbox += ["--dev", "/dev", "--tmpfs", "/tmp", "--symlink", f"{base}/bin/bash", "/bin/sh"]
    for option, bound in (("--ro-bind", paths), ("--bind", shared)):
        sandbox += [word for path in bound for word in (option, path, path)]
    return sandbox
