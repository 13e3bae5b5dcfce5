"""The commands that the manual gives."""

import re

from support import CHECKOUT


def documented(page, heading):
    """The first block of shell under a heading."""
    section = (CHECKOUT / page).read_text().split(f"# {heading}\n")[1]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
