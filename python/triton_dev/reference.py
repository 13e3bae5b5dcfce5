"""Write docs/settings.md from the declarations in triton_runtime.settings."""

from triton_dev import CHECKOUT
from triton_runtime import settings

INTRODUCTION = """\
# Settings

<!-- Written by scripts/reference from python/triton_runtime/settings/. -->

Settings are environment variables. An empty one counts as unset, and words may be in any case.
"""


def settings_page() -> str:
    lines = [INTRODUCTION]
    for group in settings.GROUPS:
        lines += [f"## {group.__doc__}\n", "| Variable | Default | Values | Meaning |"]
        lines.append("|---|---|---|---|")
        for found in settings.declarations(group).values():
            default = f"`{found.default}`" if found.default else ""
            cells = (f"`{found.variable}`", default, found.kind.allowed, found.help)
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def main() -> None:
    (CHECKOUT / "docs/settings.md").write_text(settings_page())
