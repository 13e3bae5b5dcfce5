"""The instances' Prometheus metrics as one page."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial

from triton_runtime.base.errors import Error
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.gateway.metrics import Sight
from triton_runtime.serving.live.bulletin import Bulletin
from triton_runtime.serving.status.content import ContentHashes

UP = "triton_director_instance_up"
COMMENT = re.compile(r"# (HELP|TYPE) (\S+)")
SAMPLE = re.compile(r"([^\s{#]+)(?:\{(.*)\})? (.*)")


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
                name, labels, value = found.groups()
                # Prometheus renames the first, which clashes with a label of its own.
                own = (f'instance="{instance}"', labels, f'triton_instance="{instance}"')
                line = f"{name}{{{','.join(filter(None, own))}}} {value}"
                samples.setdefault(family, []).append(line)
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


async def sights(fleet: Fleet, hashes: ContentHashes) -> list[Sight]:
    def sight(member: Member, waiting: Mapping[str, int]) -> Sight:
        hashed = hashes.of(server := member.server, member.models)
        member.bulletin = Bulletin.of(server) if server and member.is_up() else member.bulletin
        return Sight(member.name, member.is_up(), hashed, member.bulletin, waiting)

    return [await in_thread(partial(sight, member, member.triton.waiting)) for member in fleet]


async def gather(fleet: Fleet) -> str:
    pages = await asyncio.gather(*map(_page, fleet))
    return merge(dict(zip(fleet.members, pages, strict=True)))
