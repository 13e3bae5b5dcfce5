"""The commands that the manual gives."""

import re

from support import CHECKOUT


def documented(page, heading, language="sh"):
    """The first block in a language under a heading."""
    section = (CHECKOUT / page).read_text().split(f"# {heading}\n")[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def pages(root=CHECKOUT):
    return [root / "README.md", root / "CHANGELOG.md", *sorted((root / "docs").glob("*.md"))]


def _anchors(file):
    prose = re.sub(r"(?s)```.*?```", "", file.read_text())
    titles = re.findall(r"(?m)^#+ (.*)", prose)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def broken_links(root):
    """In the checkout, or in an install's copy of the manual."""
    broken = []
    for page in pages(root):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            if not file.exists() or (anchor and anchor not in _anchors(file)):
                broken.append(f"{page.name}: {target}#{anchor}")
    return broken
