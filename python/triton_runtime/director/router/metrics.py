"""The instances' Prometheus metrics as one page."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial

from triton_runtime.base.errors import Error
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member, in_thread

UP = "triton_director_instance_up"
COMMENT = re.compile(r"# (HELP|TYPE) (\S+)")
SAMPLE = re.compile(r"([^\s{#]+)(\{?)(.*)")


def merge(pages: Mapping[str, str]) -> str:
    """Prometheus wants each family in one place, with its comments once."""
    comments: dict[str, dict[str, str]] = {}
    samples: dict[str, list[str]] = {}
    for instance, page in pages.items():
        family = ""
        for line in page.split("\n"):
            if found := COMMENT.match(line):
                comments.setdefault(family := found[2], {})[found[1]] = line
            elif found := SAMPLE.match(line):
                name, has_labels, rest = found.groups()
                joint = "}" if not has_labels else "" if rest.startswith("}") else ","
                samples.setdefault(family, []).append(f'{name}{{instance="{instance}"{joint}{rest}')
    families = ([*comments.get(name, {}).values(), *lines] for name, lines in samples.items())
    return "".join(f"{line}\n" for lines in families for line in lines)


async def _page(member: Member) -> str:
    client = Client(member.metrics.host, member.metrics.port, ASKING_SECONDS)
    try:
        page = None if member.problem else await in_thread(partial(client.text, "/metrics"))
    except Error:
        page = None
    head = f"# HELP {UP} Whether the instance answers\n# TYPE {UP} gauge"
    return f"{head}\n{UP} {int(page is not None)}\n{page or ''}"


async def gather(fleet: Fleet) -> str:
    pages = await asyncio.gather(*map(_page, fleet))
    return merge(dict(zip(fleet.members, pages, strict=True)))
