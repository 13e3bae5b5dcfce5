"""Keys and small store paths."""

from pathlib import Path

from support import write_tree
from support.nix import nix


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
