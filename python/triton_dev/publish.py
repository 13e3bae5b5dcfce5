"""Build every package with Flox and publish it to a catalog."""

import argparse
import os
import shutil
from collections.abc import Iterator

from triton_dev import CHECKOUT, script
from triton_dev.nix import Store
from triton_runtime.base.errors import Error, Problems, did_you_mean
from triton_runtime.base.process import Command

# What a build reads. Flox sees only the files that git tracks.
SOURCES = ("backends", "nix", "pkgs", "python", "stub", "template")


def _git(*arguments: str) -> str | None:
    result = Command(["git", *arguments]).ask("", CHECKOUT)
    return None if result.returncode else result.stdout.strip()


def _unmet_by_git() -> Iterator[str]:
    if shutil.which("git") is None or _git("rev-parse", "HEAD") is None:
        yield f"{CHECKOUT} is not a git repository with a commit. Publish from a clone."
        return
    changed = _git("diff", "--name-only", "HEAD") or ""
    untracked = _git("ls-files", "--others", "--exclude-standard", ".flox", *SOURCES) or ""
    if names := (changed + "\n" + untracked).strip().splitlines():
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        yield f"{names[0]}{more} is not committed. Commit it, or undo it."
    if not _git("remote"):
        yield "the repository has no remote. Add one with git remote add, and push to it."
    elif not (branch := _git("branch", "--show-current")):
        yield "HEAD is detached. Check out a branch that has been pushed."
    elif (remote := _git("config", f"branch.{branch}.remote")) in (None, "."):
        yield f"the branch {branch} has no upstream. Run git push --set-upstream REMOTE {branch}."
    elif not _git("branch", "--remotes", "--contains", "HEAD", "--list", f"{remote}/*"):
        yield f"this commit is on no branch of {remote}. Run git push."


def _warn_of_stale_version() -> None:
    """A catalog orders by version, so it could not tell this build from the one before."""
    raised = _git("log", "-1", "--format=%h", "-G^version = ", "pyproject.toml")
    if raised and _git("diff", "--name-only", raised, "HEAD", "--", *SOURCES):
        script.say(f"warning: the code has changed since {raised} set the version. Raise it.")


def _unmet_by_flox() -> Iterator[str]:
    if shutil.which("flox") is None:
        yield "flox is not on PATH. Install it, or use --dry-run."
    elif Command(["flox", "auth", "status"]).ask("").returncode:
        yield "you are not logged in to FloxHub. Run flox auth login."


def _choose(store: Store, names: list[str], with_images: bool) -> list[str]:
    from_image = store.packages()
    chosen = []
    for name in dict.fromkeys(names or from_image):
        if name not in from_image:
            raise Error(f"there is no package {name!r}.{did_you_mean(name, from_image)}")
        if with_images or not from_image[name]:
            chosen.append(name)
        else:
            script.say(f"Leaving out {name}, which comes from NVIDIA's image. See --with-images.")
    if not chosen:
        raise Error("nothing is left to publish. Add --with-images if their licence allows you to.")
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/publish", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only these packages")
    add("--dry-run", action="store_true", help="check the repository, and print the commands")
    add("--org", help="an organisation's catalog, in place of your own")
    add("--with-images", action="store_true", help="also those made from NVIDIA's images")
    options, problems = parser.parse_args(), Problems()
    if shutil.which("nix") is None:
        raise Error("nix is not on PATH. It comes with Flox.")

    names = _choose(Store(), options.names, options.with_images)
    for line in (*_unmet_by_git(), *(() if options.dry_run else _unmet_by_flox())):
        problems.add(line)
    for name in names:
        if not (CHECKOUT / f".flox/pkgs/{name}.nix").exists():
            problems.add(f".flox/pkgs/{name}.nix is missing. Copy another, and change the name.")
    problems.raise_any()
    _warn_of_stale_version()

    catalog = [] if options.org is None else [f"--org={options.org}"]
    environment = {"FLOX_DISABLE_METRICS": "true", **os.environ}
    # Every build comes first, so that a failure leaves no half of a release in the catalog.
    for action in (["build"], ["publish", *catalog]):
        for name in names:
            command = Command(["flox", *action, f"--dir={CHECKOUT}", name], environment)
            print(command, flush=True)
            if not options.dry_run:
                script.say(command.output())
