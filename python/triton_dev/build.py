"""Build a package on the offline base, in a sandbox, and print its store path."""

import argparse
from pathlib import Path

from triton_dev import CACHE, CHECKOUT, inputs
from triton_dev.nix import Store
from triton_runtime.base.errors import Error, did_you_mean


def instantiate(store: Store, name: str, file: Path | None = None) -> str:
    if file or "#" in name:
        return store.instantiate(name, file)
    packages = list(store.packages())
    if name == "triton-runtime-py":
        raise Error(f"{name} needs nixpkgs. Run: nix build .#{name}")
    if name not in packages:
        hint = did_you_mean(name, packages)
        raise Error(f"there is no package {name!r}.{hint} Choose from: {', '.join(packages)}")
    return store.instantiate(name, CHECKOUT / "default.nix")


def build(store: Store, derivation: str, link: Path, saved: Path | None = None) -> str:
    needed = inputs.of(store, derivation)
    if saved:
        inputs.load(store, needed, saved)
    else:
        inputs.download_to_store(store, needed)
    return store.realise(derivation, link)


def kept(name: str, purpose: str) -> Path:
    """One of our packages, which the garbage collector leaves until the next for this purpose."""
    store = Store()
    store.require_usable()
    return Path(build(store, instantiate(store, name), CACHE / "roots" / purpose))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/build", description=__doc__)
    add = parser.add_argument
    add("name", nargs="?", default="triton-env", help="a package (triton-env) or FLAKE#ATTRIBUTE")
    add("--file", type=Path, help="take NAME from this Nix file")
    add("--store", type=Path, metavar="DIR", help="use a Nix store under DIR")
    add("--out-link", type=Path, metavar="LINK", default="result", help="link to it here (result)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--fetch", type=Path, metavar="DIR", help="only save the pinned inputs in DIR")
    add("--from", type=Path, metavar="DIR", dest="saved", help="build from DIR, with no network")
    options = parser.parse_args()

    store = Store(options.store)
    store.require_usable()
    derivation = instantiate(store, options.name, options.file)
    if options.fetch:
        inputs.save(store, inputs.of(store, derivation), options.fetch)
        print(options.fetch)
    else:
        print(build(store, derivation, options.out_link, options.saved))
