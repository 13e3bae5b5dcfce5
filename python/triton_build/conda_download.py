"""Download a package of conda-forge, for the nixpkgs base, which has no fetcher for those."""

import os
from pathlib import Path

import rattler

from triton_build import BuildError
from triton_build.download import request_for, save
from triton_runtime.base.errors import Error


def build(out: Path, subdir: str, file: str, certificates: str) -> None:
    """Nix checks the hash."""
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = rattler.Channel("conda-forge", rattler.ChannelConfig(alias) if alias else None)
    try:
        save(request_for(f"{channel.base_url}{subdir}/{file}"), out, certificates=certificates)
    except Error as error:
        raise BuildError(f"cannot download {file}: {error} Check the network.") from None
