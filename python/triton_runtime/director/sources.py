"""The file's sources, as far as they can be understood without fetching them."""

import os
import re

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in
from triton_runtime.director.config import Config
from triton_runtime.host.installation import Installation
from triton_runtime.running.project import expanded
from triton_runtime.running.sources import Source


def anchored(source: str, config: Config) -> str:
    """A relative path starts from the file."""
    directory = config.file.parent
    named = None if os.path.lexists(directory / source) else re.match(r"[^=/]+=", source)
    name, place = (named[0], source[named.end() :]) if named else ("", source)
    is_path = place.startswith(".") or (place and os.path.lexists(directory / place))
    return f"{name}{directory / place}" if is_path else source


def expected_models(config: Config, installation: Installation) -> set[str]:
    """Raises for a source that is malformed or absent. A remote one may bring other names too."""
    parents = (*installation.packaged_models, *(root / "models" for root in installation.projects))
    installed = {name for parent in parents for name in directories_in(parent)}
    names = set(installed) if config.adds_installed else set()
    for text in config.sources:
        if text.rpartition("=")[2] in installed:
            names.add(text.partition("=")[0])
            continue
        try:
            for one in expanded(
                Source.parse(anchored(text, config), installation.assembled_models)
            ):
                names |= {one.name, *(directories_in(one.path) if one.path else ())}
        except Error as error:
            config.source.fault(("sources",), str(error))
    config.source.raise_faults()
    return names
