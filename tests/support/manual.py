"""The commands that the manual gives."""

import re

from support import CHECKOUT


def documented(page, heading, language="sh"):
    """The first block in a language under a heading."""
    section = (CHECKOUT / page).read_text().split(f"# {heading}\n")[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]
