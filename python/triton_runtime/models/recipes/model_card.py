"""What the header of a model's README.md says about it."""

import re

from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.models.recipes.layout import Tools
from triton_runtime.models.sources.listing import Listing

NAME = re.compile(r"\w[\w./-]*", re.ASCII)


def card_values(listing: Listing, key: str, tools: Tools) -> list[str]:
    """Return the names under a key, which may be one name or a list in either of YAML's forms."""
    card = listing.files.get("README.md")
    if card is None or card.size > 4 * MAX_TEXT_BYTES:
        return []
    header = tools.download(card).read_text("utf-8", "replace").partition("\n---")[0]
    entry = re.search(rf"(?m)^{key}:.*(\n *-.*|\n +.*)*", re.sub(r"(?m)(^| )#.*", "", header))
    return NAME.findall(entry[0].partition(":")[2]) if entry else []
