"""What a pool does with nobody asking: polling, following edits, and unloading idle models."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from triton_runtime.base.errors import Error
from triton_runtime.base.process import in_thread
from triton_runtime.base.watching import ChangeDetector
from triton_runtime.deployment import Mode
from triton_runtime.server.ledger import ON_DEMAND, Holder
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.pool.instance_pool import WHOLE, InstancePool
from triton_runtime.server.pool.loader import LoadOptions
from triton_runtime.server.pool.status import instance_status

log = logging.getLogger(__name__)

POLL_SECONDS = 1
MEMORY_SECONDS = 0.5
# An edit is served once it has lasted this long, since an editor may write in several steps.
WATCH_SECONDS = 0.4


def _restore_last_good(pool: InstancePool, instance: Instance) -> None:
    """Lead the supervisor's next attempt to the last good content of each model that has failed."""
    repository = pool.models.repository
    with repository.lock():
        for name in pool.ledger.models(instance.name) - pool.loader.claimed:
            if instance.has_failed(name) and not repository.leads_to_last_good(name):
                log.warning("%s no longer loads, so it gets its last good content back.", name)
                repository.revert(name)


async def _poll(pool: InstancePool, instance: Instance) -> None:
    known = instance_status(pool, instance)
    while True:
        await asyncio.sleep(POLL_SECONDS)
        await instance.refresh()
        if (now := instance_status(pool, instance)) != known:
            pool.events.publish("instance", **(known := now))
        if any(map(instance.has_failed, pool.ledger.models(instance.name) - instance.ready.keys())):
            with suppress(Error, OSError):  # The next poll tries again.
                await in_thread(partial(_restore_last_good, pool, instance))


async def _report_memory(pool: InstancePool) -> None:
    """Report even with no GPU, since that also shows a listener that the stream is alive."""
    while True:
        await asyncio.sleep(MEMORY_SECONDS)
        await pool.report_memory()


def _is_idle(pool: InstancePool, holder: Holder) -> bool:
    held = pool.ledger.holdings.get(holder, {})
    since = time.monotonic() - pool.deployment.idle_seconds_of(holder.name)
    return bool(held) and not any(
        instance.busy[model] or instance.used_at.get(model, 0) > since
        for instance in pool
        for model in held.get(instance.name, ())
        if model == holder.name or len(pool.ledger.holders(instance.name, model)) == 1
    )


async def _unload_idle(pool: InstancePool) -> None:
    """Unload what was loaded on demand, and has had no request for a while."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        for holder in [who for who in pool.ledger.holdings if who.kind == ON_DEMAND]:
            # One at a time, so that a load which needs the room never waits behind them all.
            if _is_idle(pool, holder):
                retire = partial(pool.loader.retire, holder, partial(_is_idle, pool, holder))
                await pool.changes.begin("unload", holder, retire).task


async def _follow_file(pool: InstancePool) -> None:
    """Offer a director's new sources and profiles as its file gains them."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        await pool.file.refresh()
        await pool.sources.follow()


async def _reload_unasked(pool: InstancePool, is_edit: bool) -> None:
    options = LoadOptions(is_tried_first=is_edit)
    work = partial(pool.reloader.reload, options, needs_sound_file=is_edit)
    ending = await pool.changes.begin("reload", WHOLE, work, is_logged=False).task
    if ending["event"] == "failed":
        log.error("%s", ending["error"])
        if is_edit:
            log.warning("that edit is not served. The last good one still answers.")
    elif is_edit and ending["needs_restart"]:
        log.warning("a part of the file takes effect only at the next start.")


async def _watch(pool: InstancePool) -> None:
    def look() -> object:
        with suppress(OSError):  # A file may go as we walk.
            return pool.reloader.watched_files()
        return None

    await pool.sources.fetch_all(update=False)
    edits = await in_thread(partial(ChangeDetector, look))
    # The files may have changed since the start read them.
    await _reload_unasked(pool, is_edit=True)
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        if await in_thread(edits.has_settled_change):
            await _reload_unasked(pool, is_edit=True)


async def _catch_up(pool: InstancePool) -> None:
    deployment = pool.deployment
    if deployment.mode is Mode.DIRECTOR:
        # Its instances start with the last good content, which may be outdated.
        await _reload_unasked(pool, is_edit=False)
    elif deployment.watch:
        (instance,) = pool
        wanted = partial(pool.ledger.models, instance.name)
        await instance.until(lambda: wanted() <= instance.ready.keys(), deployment.load_seconds)
    elif deployment.file:
        # So that no request pays for the imports, and the status can tell what is stale.
        await pool.sources.fetch_all(update=False)
    if deployment.watch:
        await _watch(pool)


async def keep_up(pool: InstancePool) -> None:
    """Do all of this beside the gateway, until cancelled."""
    work = [_catch_up(pool), _unload_idle(pool), _report_memory(pool)]
    if pool.deployment.mode is Mode.DIRECTOR:
        work.append(_follow_file(pool))
    await asyncio.gather(*work, *(_poll(pool, instance) for instance in pool))
