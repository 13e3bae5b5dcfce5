"""Download a package of conda-forge, for the nixpkgs base, which has no fetcher for those."""

import os
import shutil
import ssl
import urllib.request
from pathlib import Path

import rattler


def build(out: Path, subdir: str, file: str, certificates: str) -> None:
    """Nix checks the hash."""
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = rattler.Channel("conda-forge", rattler.ChannelConfig(alias) if alias else None)
    address = f"{channel.base_url}{subdir}/{file}"
    request = urllib.request.Request(address, headers={"User-Agent": "triton-runtime"})
    context = ssl.create_default_context(cafile=certificates)
    with urllib.request.urlopen(request, context=context) as reply, out.open("wb") as target:
        shutil.copyfileobj(reply, target)
