"""The instances' own Prometheus metrics, as one page."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial

from triton_runtime.base.errors import Error
from triton_runtime.base.process import in_thread
from triton_runtime.deployment import Mode
from triton_runtime.server.pool.group import InstanceGroup
from triton_runtime.server.pool.instance import Instance

UP = "triton_director_instance_up"
COMMENT = re.compile(r"# (HELP|TYPE) (\S+)")
SAMPLE = re.compile(r"([^\s{#]+)(?:\{(.*)\})? (.*)")


def merge(pages: Mapping[str, str]) -> str:
    """Join the pages, with each family in one place and its comments once, as Prometheus wants."""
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


async def _scrape(instance: Instance) -> str | None:
    try:
        return (
            None
            if instance.problem
            else await in_thread(partial(instance.metrics.text, "/metrics"))
        )
    except Error:
        return None


async def instance_metrics(group: InstanceGroup) -> str:
    """Return what the instances say of themselves. A director's get a label for the instance."""
    pages = await asyncio.gather(*map(_scrape, group))
    if group.deployment.mode is not Mode.DIRECTOR:
        return pages[0] or ""
    head = f"# HELP {UP} Whether the instance answers\n# TYPE {UP} gauge"
    marked = (f"{head}\n{UP} {int(page is not None)}\n{page or ''}" for page in pages)
    return merge(dict(zip(group.instances, marked, strict=True)))
